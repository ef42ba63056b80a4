//! Finds the tracer that `cargo heapcheck` preloads, and declares its C interface.

use std::ffi::CStr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A tracer that does not serve this version gives no interface, and has the command say which of
/// the two to upgrade. The layout of a version never changes.
const VERSION: u32 = 1;

/// Live, peak, allocated, allocations and growth, or [`NO_LIMIT`].
pub type Limits = [u64; 5];
pub const NO_LIMIT: u64 = u64::MAX;

/// What `begin` and `iterated` answer, other than "go on".
pub const STOP: u32 = 0;
pub const NOT_DRIVEN: u32 = u32::MAX;

#[repr(C)]
pub struct Interface {
    /// Records a block, of which `written` bytes have values.
    pub acquired: unsafe extern "C" fn(block: *mut u8, size: usize, written: usize),
    pub releasing: unsafe extern "C" fn(block: *mut u8),
    pub restored: unsafe extern "C" fn(block: *mut u8, size: usize, site: u32),
    /// Until `resume` gets its result, this thread's calls of `malloc` are not recorded.
    pub pause: extern "C" fn() -> bool,
    pub resume: extern "C" fn(bool),
    /// Has the tracer tell of each block from `malloc` that comes or goes.
    pub observe: extern "C" fn(observer: extern "C" fn(size: usize, is_acquired: bool)),
    pub begin:
        unsafe extern "C" fn(file: *const u8, length: usize, line: u32, limits: &Limits) -> u32,
    pub iterated: extern "C" fn() -> u32,
    pub abandon: extern "C" fn(),
    /// Releases a block that `acquired` or `restored` will enter again. Gives its site, for the latter.
    pub moving: unsafe extern "C" fn(block: *mut u8) -> u32,
    pub snapshot: unsafe extern "C" fn(name: *const u8, length: usize),
}

#[repr(C)]
pub struct Owners {
    pub acquired: unsafe extern "C" fn(kind: *const u8, length: usize, handle: u64),
    pub released: unsafe extern "C" fn(kind: *const u8, length: usize, handle: u64),
    pub owner_comes: unsafe extern "C" fn(name: *const u8, length: usize) -> u32,
    pub owner_goes: extern "C" fn(owner: u32),
    /// Gives the labels before, for `restore`.
    pub enter: unsafe extern "C" fn(owner: u32, operation: *const u8, length: usize) -> u64,
    pub restore: extern "C" fn(labels: u64),
}

/// It neither allocates through the global allocator nor blocks, so that allocator may call it.
pub fn interface() -> Option<&'static Interface> {
    static FOUND: AtomicPtr<Interface> = AtomicPtr::new(std::ptr::dangling_mut());
    // SAFETY: that is the symbol's interface.
    unsafe { found(&FOUND, c"heapcheck_interface") }
}

pub fn owners() -> Option<&'static Owners> {
    static FOUND: AtomicPtr<Owners> = AtomicPtr::new(std::ptr::dangling_mut());
    // SAFETY: that is the symbol's interface.
    unsafe { found(&FOUND, c"heapcheck_owners_interface") }
}

/// # Safety
/// `entry` must be the function that gives a `T`, and `known` must start out dangling.
unsafe fn found<T>(known: &AtomicPtr<T>, entry: &CStr) -> Option<&'static T> {
    if known.load(Acquire) == std::ptr::dangling_mut() {
        known.store(find(entry, VERSION).cast_mut().cast(), Release);
    }
    // SAFETY: it is null, or a static of the tracer, which is never unloaded.
    unsafe { known.load(Acquire).as_ref() }
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"), not(miri)))]
fn find(entry: &CStr, version: u32) -> *const () {
    use std::ffi::{c_char, c_void};

    unsafe extern "C" {
        fn dlsym(
            scope: *mut c_void,
            name: *const c_char,
        ) -> Option<extern "C" fn(u32) -> *const ()>;
        fn dlerror() -> *const c_char;
    }

    // SAFETY: a null scope is `RTLD_DEFAULT`, and the symbol has that type in every version.
    let entry = unsafe { dlsym(std::ptr::null_mut(), entry.as_ptr()) };
    if entry.is_none() {
        // SAFETY: it has no preconditions. The program must not find our error there.
        unsafe { dlerror() };
    }
    entry.map_or(std::ptr::null(), |entry| entry(version))
}

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    not(miri)
)))]
fn find(_: &CStr, _: u32) -> *const () {
    std::ptr::null()
}
