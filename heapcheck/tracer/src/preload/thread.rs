//! Each thread's state, and the pool from which new threads take over that of ended ones.
//!
//! No destructor gives a state back: a thread allocates until its last instruction. A new thread
//! asks the kernel whether a few of the owners are still there.

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, compiler_fence};

use super::clock::{self, Clock};
use super::hooks::Environment;
use super::pages::Cursor;
use super::process::PROCESS;
use super::sites::Sites;
use super::unwind::Stack;
use super::{arch, kernel};
use crate::ledger::{Launch, TraceFailure};

/// The thread word of a thread that is being set up, or cannot be traced.
const NO_STATE: usize = 1;

const OWNERS_TO_ASK: usize = 8;

/// What a forked child finds.
const WIPED: u32 = 0;
const IDLE: u32 = 1;
/// The tracer itself is running, and something, a signal handler perhaps, came back into it.
const BUSY: u32 = 2;
/// `operator new` will record the next block itself.
const SKIP_ONE: u32 = 3;

#[repr(C)]
pub struct Thread {
    status: AtomicU32,
    owner: AtomicU32,
    older: AtomicPtr<Thread>,
    clock: Clock,
    state: UnsafeCell<State>,
}

/// All zeroes is valid, and `prepare` makes it usable.
#[repr(C)]
pub struct State {
    pub sites: Sites,
    pub launches: Cursor<Launch>,
    pub environment: Environment,
    pub stack: Stack,
}

/// Runs `work` on this thread's state, unless the thread is untraced or already in the tracer.
#[inline(always)]
pub fn enter<T>(work: impl FnOnce(&mut State) -> T) -> Option<T> {
    let thread = match current() {
        Some(thread) if thread.status.load(Relaxed) == IDLE => thread,
        _ => not_idle()?,
    };
    thread.status.store(BUSY, Relaxed);
    compiler_fence(SeqCst);
    // SAFETY: only this thread uses the state, and `BUSY` keeps it from doing so twice at once.
    let result = work(unsafe { &mut *thread.state.get() });
    compiler_fence(SeqCst);
    thread.status.store(IDLE, Relaxed);
    Some(result)
}

/// Runs a call of the tracer's own into libc, whose allocations are not the program's doing.
pub fn unrecorded<T>(call: impl Fn() -> T) -> T {
    enter(|_| call()).unwrap_or_else(call)
}

/// Leaves this thread's allocations unrecorded until [`resume`] gets the result. The allocator
/// that is called meanwhile may move a block.
pub extern "C" fn pause() -> bool {
    arch::set_moving(true);
    let is_traced = enter(|_| ()).is_some();
    current().filter(|_| is_traced).inspect(|thread| thread.status.store(BUSY, Relaxed)).is_some()
}

pub extern "C" fn resume(was_paused: bool) {
    arch::set_moving(false);
    if let Some(thread) = current().filter(|_| was_paused) {
        thread.status.store(IDLE, Relaxed);
    }
}

/// Leaves the first allocation inside `allocate` unrecorded. An exception may leave `allocate`:
/// making it allocates, so nothing is left to undo.
#[inline(always)]
pub fn skipping_one<T>(allocate: impl FnOnce() -> T) -> T {
    let change = |from, to| {
        if let Some(thread) = current().filter(|thread| thread.status.load(Relaxed) == from) {
            thread.status.store(to, Relaxed);
        }
    };
    change(IDLE, SKIP_ONE);
    let result = allocate();
    change(SKIP_ONE, IDLE);
    result
}

/// The kernel's id of this thread, or 0 if it has not allocated yet.
#[inline(always)]
pub fn id() -> u32 {
    current().map_or(0, |thread| thread.owner.load(Relaxed))
}

#[inline(always)]
pub fn now() -> u64 {
    current().map_or_else(clock::now, |thread| thread.clock.now())
}

/// Lets the one thread of a forked child start afresh.
pub fn forget() {
    arch::set_thread_word(0);
}

#[inline(always)]
fn current() -> Option<&'static Thread> {
    let word = arch::thread_word();
    // SAFETY: any larger word is the address of a state, and those are never unmapped.
    (word > NO_STATE).then(|| unsafe { &*(word as *const Thread) })
}

#[cold]
#[inline(never)]
fn not_idle() -> Option<&'static Thread> {
    if arch::thread_word() == NO_STATE {
        return None;
    }
    if let Some(thread) = current().filter(|thread| thread.status.load(Relaxed) != WIPED) {
        let _ = thread.status.compare_exchange(SKIP_ONE, IDLE, Relaxed, Relaxed);
        return None;
    }
    arch::set_thread_word(NO_STATE);
    if !PROCESS.open() {
        return None;
    }
    let thread = PROCESS.threads.take().or_else(|| PROCESS.fall_short(TraceFailure::Memory))?;
    arch::set_thread_word(&raw const *thread as usize);
    Some(thread)
}

/// Every state ever made, as a list.
pub struct Pool {
    newest: AtomicPtr<Thread>,
    /// Where the last search stopped, so that every owner gets asked in turn.
    resume: AtomicPtr<Thread>,
}

impl Pool {
    fn take(&self) -> Option<&'static Thread> {
        let id = kernel::thread_id();
        let thread = self.take_over(id).or_else(|| self.add(id))?;
        // SAFETY: this thread has just become the only owner.
        let state = unsafe { &mut *thread.state.get() };
        state.sites.prepare()?;
        state.stack.prepare()?;
        thread.status.store(IDLE, Relaxed);
        Some(thread)
    }

    fn take_over(&self, id: u32) -> Option<&'static Thread> {
        let process = PROCESS.id.load(Relaxed);
        for _ in 0..OWNERS_TO_ASK {
            // SAFETY: states are never unmapped.
            let thread = unsafe {
                self.resume.load(Acquire).as_ref().or(self.newest.load(Acquire).as_ref())
            }?;
            let owner = thread.owner.load(Acquire);
            if (owner == id || kernel::thread_has_ended(process, owner))
                && thread.owner.compare_exchange(owner, id, AcqRel, Relaxed).is_ok()
            {
                return Some(thread);
            }
            self.resume.store(thread.older.load(Acquire), Release);
        }
        None
    }

    fn add(&self, id: u32) -> Option<&'static Thread> {
        // SAFETY: the mapping stays, and zeroes are a valid `Thread`.
        let thread: &Thread = unsafe { kernel::map_private(size_of::<Thread>())?.as_ref() };
        thread.owner.store(id, Relaxed);
        let _ = self.newest.fetch_update(AcqRel, Acquire, |newest| {
            thread.older.store(newest, Release);
            Some(ptr::from_ref(thread).cast_mut())
        });
        Some(thread)
    }
}
