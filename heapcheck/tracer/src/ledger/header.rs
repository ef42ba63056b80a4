//! The start of a ledger: its extent, its health, and the handshake between iterations.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::page::Text;

/// The flags of a thread that is inside `realloc`, and of one that reallocates through a `Traced`.
pub const MOVING_FLAGS: u64 = 0x0101;

/// The fields at the start of a ledger, which describe the process as a whole.
#[repr(C)]
pub struct Header {
    /// [`super::MAGIC`], once the header is filled in.
    pub magic: AtomicU64,
    /// The number of pages handed out so far. The newest may not have a kind yet.
    pub pages: AtomicU32,
    /// The number of site ids handed out so far.
    pub site_ids: AtomicU32,
    /// The first [`TraceFailure`], or 0 while the ledger is complete.
    pub failure: AtomicU32,
    /// The exit status plus one, or 0 if the process has not called `exit` or `_exit`.
    pub exit: AtomicU32,
    /// Whether the process began by `fork`.
    pub is_fork: AtomicU32,
    /// The number of forked children that could not open a ledger.
    pub untraced_forks: AtomicU32,
    pub handshake: Handshake,
    pub section: Section,
    pub pause: Pause,
    /// The [`ExitState`], on which the process sleeps.
    pub exit_state: AtomicU32,
    /// The [`Occasion`] for which it waits.
    pub occasion: AtomicU32,
    /// Whether the tracer came into a process that was already running.
    pub is_attached: AtomicU32,
    /// Whether `malloc` is glibc's.
    pub is_glibc_heap: AtomicU32,
    /// Whether the tracer has marked a mapping as the heap of another allocator.
    pub has_marked_heaps: AtomicU32,
    /// Whether the program has asked how much of a block it may use beyond the requested size.
    pub uses_slack: AtomicU32,
    /// The offset from a thread pointer to the word that has some of [`MOVING_FLAGS`] while that
    /// thread reallocates a block. Meanwhile the ledger has the block at neither address.
    pub moving_offset: AtomicU64,
    /// How far a thread's descriptor lies below its thread pointer.
    pub descriptor_distance: AtomicU64,
    /// A bit for each declared function that has been called.
    pub declared_found: AtomicU64,
    /// One more than the version of a library's interface that the tracer does not serve, or 0.
    pub foreign_library: AtomicU64,
    /// The number of blocks from before the attachment that have been freed.
    pub older_freed: AtomicU64,
    /// `CLOCK_MONOTONIC` when the ledger was opened.
    pub opened: AtomicU64,
    /// The executable's path.
    pub program: Text<3072>,
}

/// The exchange in which the process asks, after each iteration, whether to go on. It uses futexes
/// so that it needs no descriptor.
#[repr(C)]
pub struct Handshake {
    /// The futex that the command sleeps on. The process adds one whenever it needs attention.
    pub wakeup_futex: AtomicU32,
    /// The number of times that the process has asked.
    pub ended: AtomicU32,
    /// The [`Stage`] at which the process last asked.
    pub stage: AtomicU32,
    /// The value that `main` last returned.
    pub status: AtomicU32,
    /// The allocations that the harness made before it started the test, plus one, in each of the
    /// first two iterations. 0 if it started no thread for the test.
    pub harness_allocations: [AtomicU32; 2],
    /// The futex that the process sleeps on: the last iteration that has a reply.
    pub answered: AtomicU32,
    /// The command's latest [`Reply`].
    pub reply: AtomicU32,
    /// The generation of the blocks from the latest reply on. A stack is another site in each, so
    /// that a new block can be told from the one whose address it takes.
    pub generation: AtomicU32,
}

/// The point in a test at which the process asks whether to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Stage {
    MainReturned = 0,
    SectionBegins = 1,
    SectionIterated = 2,
    /// The section ended in the middle of an iteration, for example by a panic.
    SectionAbandoned = 3,
}

/// The registers of a thread that waits for the command, so that a scan needs no `ptrace` for it.
#[repr(C)]
pub struct Pause {
    /// The thread's id, or 0 while no thread waits.
    pub thread: AtomicU32,
    pub thread_pointer: AtomicU64,
    pub instruction: AtomicU64,
    pub stack_pointer: AtomicU64,
    pub frame_pointer: AtomicU64,
    /// The lowest address of its stack that the program has a use for, saved registers included.
    pub live_from: AtomicU64,
}

/// The progress of the scan for which a process waits at its exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum ExitState {
    NotYet = 0,
    Waiting = 1,
    /// The command is scanning the process.
    Held = 2,
    Resumed = 3,
}

/// Why a process waits for a scan. It goes on after any but the first, and may wait again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Occasion {
    Exit = 0,
    /// Its handler of `SIGINT` or `SIGTERM` is about to run.
    Shutdown = 1,
    /// It is exiting, and its allocator is about to give the free pages back.
    WindDown = 2,
}

/// The part of a test that the library repeats.
#[repr(C)]
pub struct Section {
    /// The budgets for live, peak, allocated, allocations and growth. `u64::MAX` means no budget.
    pub limits: [AtomicU64; 5],
    /// The number of sections that began while another was running.
    pub overlaps: AtomicU32,
    pub line: AtomicU32,
    pub file: Text<512>,
}

/// The command's answer in the [`Handshake`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reply {
    Stop = 0,
    GoOn = 1,
    /// Go on, and write every allocation and release of the next iteration to the ring.
    GoOnWithEvents = 2,
}

/// The reason why a ledger is incomplete. The program goes on regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum TraceFailure {
    /// The kernel refused memory or address space.
    Memory = 1,
    /// The ledger's file is full.
    Pages = 2,
    /// The process has more sites than a block's slot can number.
    Sites = 3,
    /// The process has loaded more modules than a frame can number.
    Modules = 4,
    /// A block lies above the addresses that the block table covers.
    Address = 5,
    /// The kernel cannot keep the tracer's memory out of forked children.
    Kernel = 6,
    /// The command stopped taking events from the ring.
    Unread = 7,
    /// A block from `operator new` is not aligned to 8 bytes, so it may share its slot.
    Spacing = 8,
    /// A thread has jumped out of a hook, and is not recorded any more.
    Jump = 9,
    /// A module's own allocator could not be patched, or the command could not be asked about it.
    Unpatched = 10,
    /// A patched allocator has handed out a block that is still live, so it has another way to free.
    UnseenRelease = 11,
}

impl TraceFailure {
    pub const ALL: [Self; 11] = [
        Self::Memory,
        Self::Pages,
        Self::Sites,
        Self::Modules,
        Self::Address,
        Self::Kernel,
        Self::Unread,
        Self::Spacing,
        Self::Jump,
        Self::Unpatched,
        Self::UnseenRelease,
    ];
}
