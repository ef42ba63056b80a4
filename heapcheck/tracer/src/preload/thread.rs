//! Gives each thread its state, and keeps a thread from re-entering the tracer.

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize, compiler_fence};

use super::arch::{self, Caller};
use super::attachment;
use super::clock::{self, Clock};
use super::environment::EnvironmentBuffer;
use super::kernel::{self, BlockedSignals};
use super::ledger_writer::Appender;
use super::mapping_list::IS_ATTACHED;
use super::process::PROCESS;
use super::sites::Sites;
use super::thread_pool::PoolEntry;
use super::unwind::{self, Stack};
use crate::ledger::{Launch, TraceFailure};

/// The thread word of a thread that is being set up, or cannot be traced.
const NO_STATE: usize = 1;

/// The status that a forked child finds, because the kernel has zeroed its state.
const WIPED: u32 = 0;
/// The status of a thread that is outside the tracer.
const IDLE: u32 = 1;
/// The status of a thread that is inside the tracer. A hook that it reaches, from a signal handler
/// for example, tracks nothing new.
const BUSY: u32 = 2;
/// The status of a thread inside `operator new`, whose hook tracks the next block itself.
const SKIP_ONE: u32 = 3;
/// The status of a thread between [`pause`] and [`resume`], or [`in_allocator`].
const PAUSED: u32 = 4;

/// One thread's mapping. All zeroes is valid.
#[repr(C)]
struct Thread {
    /// The pool's part, which must come first.
    pool_entry: PoolEntry,
    status: AtomicU32,
    clock: Clock,
    state: UnsafeCell<ThreadState>,
    /// The block that the latest [`skip_next_allocation`] has left untracked, or 0.
    skipped: AtomicUsize,
    /// The block that [`while_deleting`] is running for, or 0.
    deleting: AtomicUsize,
    /// While the thread is paused, any call of an allocator has its stack pointer below this.
    paused_at: AtomicUsize,
}

/// The size of one thread's mapping.
pub const BYTES: usize = size_of::<Thread>();

/// The part of a thread's mapping that [`with_state`] lends. It is prepared before it is first
/// lent.
#[repr(C)]
pub struct ThreadState {
    pub sites: Sites,
    pub launches: Appender<Launch>,
    pub environment: EnvironmentBuffer,
    pub stack: Stack,
}

/// Runs `work` on this thread's state, unless the thread is untraced or already in the tracer.
#[inline(always)]
pub fn with_state<T>(work: impl FnOnce(&mut ThreadState) -> T) -> Option<T> {
    Some(lend(idle()?, work))
}

/// Does as [`with_state`] for the allocation of `block`, and takes note if that stays untracked.
#[inline(always)]
pub fn with_state_for_block<T>(
    block: usize,
    caller: Caller,
    work: impl FnOnce(&mut ThreadState) -> T,
) -> Option<T> {
    let thread = match current() {
        Some(thread) if thread.status.load(Relaxed) == IDLE => thread,
        _ => set_up_for_block(block, caller)?,
    };
    Some(lend(thread, work))
}

/// Runs `work` on the state of the calling thread, which is idle.
#[inline(always)]
fn lend<T>(thread: &Thread, work: impl FnOnce(&mut ThreadState) -> T) -> T {
    thread.status.store(BUSY, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: only this thread uses the state, and `BUSY` keeps it from doing so twice at once.
    let result = work(unsafe { &mut *thread.state.get() });
    compiler_fence(SeqCst);
    thread.status.store(IDLE, Relaxed);
    result
}

/// Gives this thread its state, and the process its ledger, if they have none yet. Returns whether
/// the thread is traced and outside the tracer.
#[inline(always)]
pub fn set_up() -> bool {
    with_state(|_| ()).is_some()
}

/// Runs a call of the tracer's own into libc, whose allocations are not the program's doing.
pub fn untracked<T>(call: impl FnOnce() -> T) -> T {
    let was_paused = pause();
    let result = call();
    resume(was_paused);
    result
}

/// Leaves this thread's allocations untracked until [`resume`] gets the result.
pub extern "C" fn pause() -> bool {
    let Some(thread) = idle() else { return false };
    thread.paused_at.store(usize::MAX, Relaxed);
    thread.status.store(PAUSED, Relaxed);
    true
}

/// Runs a call of a patched allocator, whose own allocations are not the program's. Returns its
/// result, and whether it was the outermost such call of a traced thread.
#[inline(always)]
pub fn in_allocator<T>(caller: Caller, call: impl FnOnce() -> T) -> (T, bool) {
    let thread = match current() {
        Some(thread) if thread.status.load(Relaxed) == IDLE => Some(thread),
        _ => set_up_for_allocator(caller),
    };
    let Some(thread) = thread else { return (call(), false) };
    (paused_during(thread, caller, call), true)
}

/// Does as [`in_allocator`] if the thread is idle, and otherwise nothing.
#[inline(always)]
pub fn in_allocator_if_idle<T>(caller: Caller, call: impl FnOnce() -> T) -> Option<T> {
    let thread = current().filter(|thread| thread.status.load(Relaxed) == IDLE)?;
    Some(paused_during(thread, caller, call))
}

#[inline(always)]
fn paused_during<T>(thread: &Thread, caller: Caller, call: impl FnOnce() -> T) -> T {
    let before = thread.status.load(Relaxed);
    thread.paused_at.store(caller.stack_pointer(), Relaxed);
    thread.status.store(PAUSED, Relaxed);
    let result = call();
    thread.status.store(before, Relaxed);
    result
}

/// Handles a call of a patched allocator by a thread that is not idle.
#[inline(never)]
fn set_up_for_allocator(caller: Caller) -> Option<&'static Thread> {
    let Some(thread) = current() else { return set_up_unless_busy() };
    match thread.status.load(Relaxed) {
        WIPED => set_up_unless_busy(),
        SKIP_ONE => Some(thread),
        // An exception has left the allocator.
        PAUSED if caller.stack_pointer() >= thread.paused_at.load(Relaxed) => {
            PROCESS.ledger.fail(TraceFailure::Jump)
        }
        _ => None,
    }
}

/// Returns whether this thread is between [`pause`] and [`resume`].
pub fn is_paused() -> bool {
    current().is_some_and(|thread| thread.status.load(Relaxed) == PAUSED)
}

/// Undoes [`pause`].
pub extern "C" fn resume(was_paused: bool) {
    if was_paused && let Some(thread) = current() {
        thread.status.store(IDLE, Relaxed);
    }
}

/// Leaves this thread's next allocation untracked. Returns false, and does nothing, if the thread
/// is untraced, inside the tracer, or already skipping one.
///
/// A C++ exception may prevent the call of [`stop_skipping`]. Throwing one allocates, which resets
/// the status, so nothing is left to undo.
#[inline(always)]
pub fn skip_next_allocation() -> bool {
    let Some(thread) = idle() else { return false };
    thread.status.store(SKIP_ONE, Relaxed);
    true
}

/// Undoes [`skip_next_allocation`]. If there has been an allocation since, it returns the address
/// of that block, which is 0 if the allocation failed.
#[inline(always)]
pub fn stop_skipping() -> Option<usize> {
    let thread = current()?;
    if thread.status.load(Relaxed) == SKIP_ONE {
        thread.status.store(IDLE, Relaxed);
        return None;
    }
    let skipped = thread.skipped.load(Relaxed);
    thread.skipped.store(0, Relaxed);
    Some(skipped)
}

/// Handles an allocation by a thread that is not idle. It returns a new state if the thread has
/// none or a wiped one.
#[cold]
#[inline(never)]
fn set_up_for_block(block: usize, caller: Caller) -> Option<&'static Thread> {
    let Some(thread) = current() else { return set_up_unless_busy() };
    match thread.status.load(Relaxed) {
        WIPED => return set_up_unless_busy(),
        SKIP_ONE => {
            thread.skipped.store(block, Relaxed);
            thread.status.store(IDLE, Relaxed);
        }
        BUSY => detect_jump(caller),
        _ => {}
    }
    None
}

/// Marks the ledger as incomplete if this thread has left the tracer in a way that [`note_jump`]
/// does not see, such as an exception. Only a signal handler can allocate while it is still inside.
pub fn detect_jump(caller: Caller) {
    if let Some(thread) = current()
        && thread.status.load(Relaxed) == BUSY
        && !unwind::is_in_signal_handler(caller)
    {
        PROCESS.ledger.fail::<()>(TraceFailure::Jump);
        // The state may be half changed, so it stays out of use. This spares further walks.
        thread.status.store(PAUSED, Relaxed);
    }
}

/// Takes note that this thread is about to jump. If it is inside a hook, that hook will not finish
/// its work, and the ledger is incomplete.
pub fn note_jump() {
    let Some(thread) = current() else { return };
    let status = thread.status.load(Relaxed);
    if status == BUSY || status == PAUSED || arch::is_moving() {
        PROCESS.ledger.fail::<()>(TraceFailure::Jump);
    } else if status == SKIP_ONE {
        // `operator new` has no block yet, so nothing is missing.
        thread.status.store(IDLE, Relaxed);
    }
}

/// Runs `delete`, during which [`is_deleting`] holds for `block`.
pub fn while_deleting(block: usize, delete: impl FnOnce()) {
    let Some(thread) = idle() else { return delete() };
    thread.deleting.store(block, Relaxed);
    delete();
    thread.deleting.store(0, Relaxed);
}

/// Returns whether this thread is inside [`while_deleting`] for `block`.
pub fn is_deleting(block: usize) -> bool {
    current().is_some_and(|thread| thread.deleting.load(Relaxed) == block)
}

/// Returns the kernel's id of this thread, or 0 if the thread has no state yet.
#[inline(always)]
pub fn id() -> u32 {
    current().map_or(0, |thread| thread.pool_entry.thread_id.load(Relaxed))
}

/// Returns `CLOCK_MONOTONIC` in nanoseconds, from this thread's clock if it has one.
#[inline(always)]
pub fn now() -> u64 {
    current().map_or_else(clock::now, |thread| thread.clock.now())
}

/// Detaches this thread from its state, so that the one thread of a forked child gets a new one.
pub fn forget() {
    arch::set_thread_word(0);
}

#[inline(always)]
fn current() -> Option<&'static Thread> {
    let word = arch::thread_word();
    if word <= NO_STATE {
        return None;
    }
    // SAFETY: any larger word is the address of a `Thread`, and those are never unmapped.
    Some(unsafe { &*(word as *const Thread) })
}

/// Returns this thread's mapping, unless the thread is untraced or inside a hook.
#[inline(always)]
fn idle() -> Option<&'static Thread> {
    match current() {
        Some(thread) if thread.status.load(Relaxed) == IDLE => Some(thread),
        _ => set_up_unless_busy(),
    }
}

/// Handles a thread that is not idle. It returns a new state if the thread has none or a wiped one.
#[cold]
#[inline(never)]
fn set_up_unless_busy() -> Option<&'static Thread> {
    if arch::thread_word() == NO_STATE {
        return None;
    }
    if current().is_some_and(|thread| thread.status.load(Relaxed) != WIPED) {
        return None;
    }
    // A handler that jumped out of here would leave the thread without a state for good.
    let _blocked = BlockedSignals::new();
    let earlier = current();
    arch::set_thread_word(NO_STATE);
    if !PROCESS.open() {
        // Nobody watches a fork of a watched process, until a command attaches to that too.
        if IS_ATTACHED.load(Relaxed) && attachment::unpatch().is_some() {
            arch::set_thread_word(0);
        }
        return None;
    }
    let Some(thread) = acquire_state(earlier) else {
        return PROCESS.ledger.fail(TraceFailure::Memory);
    };
    arch::set_thread_word(ptr::from_ref(thread) as usize);
    Some(thread)
}

/// Takes a state from the pool, unless an `earlier` one is still this thread's, and prepares it.
fn acquire_state(earlier: Option<&'static Thread>) -> Option<&'static Thread> {
    let process_id = PROCESS.id.load(Relaxed);
    let thread_id =
        if PROCESS.is_borrowed() { lending_thread_id(process_id) } else { kernel::thread_id() };
    let entry = match earlier {
        Some(own) if own.pool_entry.thread_id.load(Relaxed) == thread_id => {
            ptr::NonNull::from(own).cast()
        }
        _ => PROCESS.threads.acquire(process_id, thread_id, BYTES)?,
    };
    // SAFETY: the mapping has the size of a `Thread` and stays. It is either zeroed, which is
    // valid, or the `Thread` of an ended thread.
    let thread = unsafe { entry.cast::<Thread>().as_ref() };
    // SAFETY: the pool has just given the mapping to this thread alone.
    let state = unsafe { &mut *thread.state.get() };
    state.sites.prepare()?;
    state.stack.prepare()?;
    thread.status.store(IDLE, Relaxed);
    Some(thread)
}

/// Returns, in a `vfork` child, the id of the parent's thread whose thread-locals it is using. That
/// thread keeps any state that the child takes.
fn lending_thread_id(process_id: u32) -> u32 {
    let mut clock = 0;
    // SAFETY: the `pthread_t` is that of a thread that is waiting for this child, and
    // `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    // The kernel numbers a thread's clock by the complement of its id, above three bits of flags.
    let thread_id = !(clock >> 3) as u32;
    // After a `fork` by a direct system call, the main thread's descriptor still has its old id.
    if kernel::thread_has_ended(process_id, thread_id) { process_id } else { thread_id }
}
