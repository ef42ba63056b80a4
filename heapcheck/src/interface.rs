//! The C interface between the `heapcheck` library and the tracer.
//!
//! Both crates compile this file: the tracer has a symbolic link to it, which `cargo package` turns
//! into a copy. `heapcheck.h` declares [`OwnersInterface`] for C. The library, the header and the
//! tracer are released apart, so the layout of a version never changes.

/// The version that this file describes. A tracer that does not serve it returns no interface, and
/// the command says which of the two to upgrade.
pub const VERSION: u32 = 1;

/// The result of `begin` and `iterated` that ends the section.
pub const STOP: u32 = 0;

/// The result of `begin` when the command is not going to repeat the section.
pub const NOT_DRIVEN: u32 = u32::MAX;

/// The budgets of a section. `u64::MAX` means no budget.
#[repr(C)]
pub struct Limits {
    pub live: u64,
    pub peak: u64,
    pub allocated: u64,
    pub allocations: u64,
    pub growth: u64,
}

/// A function that is called for each block from `malloc` that is allocated or released.
pub type Observer = extern "C" fn(size: usize, is_acquired: bool);

/// The functions for blocks, sections and snapshots, which `heapcheck_interface` returns.
#[repr(C)]
pub struct Interface {
    /// Tracks a new block. The tracer may overwrite all but its first `written` bytes.
    pub acquired: unsafe extern "C" fn(block: *mut u8, size: usize, written: usize),
    /// Stops tracking a block that is about to be freed.
    pub releasing: extern "C" fn(block: *mut u8),
    /// Tracks a block again after its reallocation has failed. `site` is the result of `moving`.
    pub restored: extern "C" fn(block: *mut u8, size: usize, site: u32),
    /// Stops tracking this thread's calls of `malloc`, until its result is passed to `resume`.
    pub pause: extern "C" fn() -> bool,
    /// Undoes `pause`.
    pub resume: extern "C" fn(was_paused: bool),
    /// Installs an observer for the rest of this iteration.
    pub observe: extern "C" fn(observer: Observer),
    /// Begins a section. Returns [`STOP`], [`NOT_DRIVEN`], or any other value to run an iteration.
    pub begin:
        unsafe extern "C" fn(file: *const u8, length: usize, line: u32, limits: &Limits) -> u32,
    /// Ends an iteration. Returns [`STOP`], or any other value to run another.
    pub iterated: extern "C" fn() -> u32,
    /// Ends a section in the middle of an iteration.
    pub abandon: extern "C" fn(),
    /// Stops tracking a block that is about to be reallocated. Returns its site, or 0 if it has
    /// none.
    pub moving: extern "C" fn(block: *mut u8) -> u32,
    /// Adds a snapshot to the recording, if one is being made.
    pub snapshot: unsafe extern "C" fn(name: *const u8, length: usize),
}

/// The functions for named resources and their owners, which `heapcheck_owners_interface` returns.
#[repr(C)]
pub struct OwnersInterface {
    /// Marks a resource as held.
    pub acquired: unsafe extern "C" fn(kind: *const u8, length: usize, handle: u64),
    /// Marks a resource as released.
    pub released: unsafe extern "C" fn(kind: *const u8, length: usize, handle: u64),
    /// Adds an owner. Returns its id, or 0 if owners are not tracked.
    pub owner_comes: unsafe extern "C" fn(name: *const u8, length: usize) -> u32,
    /// Marks an owner as gone.
    pub owner_goes: extern "C" fn(owner: u32),
    /// Sets this thread's owner and operation. Returns the previous ones, for `restore`.
    pub enter: unsafe extern "C" fn(owner: u32, operation: *const u8, length: usize) -> u64,
    /// Sets this thread's owner and operation to a result of `enter`.
    pub restore: extern "C" fn(labels: u64),
}
