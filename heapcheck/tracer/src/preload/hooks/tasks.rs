//! Hooks for the functions that start, join and reap threads and child processes.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::pass_through::{HookedCall, pass_through_hooks};
use crate::ledger::resources::{CHILDREN, DETACHED, THREADS};
use crate::preload::arch::Caller;
use crate::preload::process::PROCESS;
use crate::preload::{kernel, resources};

/// The number of times that a thread yields while it waits for its creator to track it.
const MOST_YIELDS: u32 = 10_000;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const c_void, state: *mut c_int) -> c_int;
}

/// Starts a thread with `create`, and tracks it.
///
/// # Safety
/// The arguments must be those with which `create` calls `pthread_create`.
pub unsafe fn create_thread(
    thread: *mut u64,
    attributes: *const c_void,
    caller: Caller,
    create: impl FnOnce() -> c_int,
) -> c_int {
    let mut state = libc::PTHREAD_CREATE_JOINABLE;
    if !attributes.is_null() {
        // SAFETY: the program guarantees that attributes which are not null are initialised.
        unsafe { pthread_attr_getdetachstate(attributes, &mut state) };
    }
    let extent = if state == libc::PTHREAD_CREATE_DETACHED { DETACHED } else { 0 };
    PROCESS.threads_starting.fetch_add(1, AcqRel);
    let error = create();
    // The new thread may already have freed the place of its id.
    if error == 0 && resources::are_tracked() && kernel::is_readable(thread as usize) {
        // SAFETY: the place is an aligned `pthread_t`, whose page the kernel has just confirmed.
        let id = unsafe { thread.read_volatile() };
        resources::track(caller, |table, attribution| {
            table.acquire(THREADS, id, extent, attribution)
        });
    }
    PROCESS.threads_starting.fetch_sub(1, AcqRel);
    error
}

/// Marks a thread as one that nothing is going to join. From now on it is held only while it runs,
/// which the command can see.
///
/// A thread can detach itself before its creator has tracked it, so this waits for that.
fn mark_detached(thread: u64) {
    if !resources::are_tracked() {
        return;
    }
    for _ in 0..MOST_YIELDS {
        let is_starting = PROCESS.threads_starting.load(Acquire) > 0;
        let was_joinable = resources::with_table(|table, _| {
            table
                .get(THREADS, thread)
                .is_some_and(|record| record.extent.swap(DETACHED, Relaxed) != DETACHED)
        });
        if was_joinable != Some(false) || !is_starting {
            return;
        }
        kernel::yield_now();
    }
}

/// Marks a child process as held.
pub fn track_child(pid: u32, caller: Caller) {
    resources::track_unshared(caller, |table, attribution| {
        table.acquire(CHILDREN, pid.into(), 0, attribution)
    });
}

/// Releases the child that a wait has reported, if it is gone. A wait also reports one that has
/// only stopped.
fn release_if_reaped(pid: c_int, caller: Caller) {
    if pid > 0 && resources::are_tracked() && kernel::thread_has_ended(pid as u32, pid as u32) {
        resources::track_unshared(caller, |table, attribution| {
            table.release_handle(CHILDREN, pid as u64, attribution)
        });
    }
}

pass_through_hooks! {
    on_detach_or_join: pthread_detach, pthread_join;
    on_try_join: pthread_tryjoin_np, pthread_timedjoin_np, pthread_clockjoin_np;
    on_fork: fork;
    on_wait: wait, waitpid, wait3, wait4;
    on_waitid: waitid;
}

/// Handles a function after which a thread needs no further join.
fn on_detach_or_join(call: HookedCall) -> usize {
    mark_detached(call.argument(0) as u64);
    call.forward()
}

/// Handles a join that may give up.
fn on_try_join(call: HookedCall) -> usize {
    let thread = call.argument(0) as u64;
    let result = call.forward();
    if result as c_int == 0 {
        mark_detached(thread);
    }
    result
}

/// Tracks the child of a `fork`, in the parent.
fn on_fork(call: HookedCall) -> usize {
    let caller = call.caller();
    let result = call.forward();
    if result as c_int > 0 {
        track_child(result as u32, caller);
    }
    result
}

/// Handles a wait that returns the child's id.
fn on_wait(call: HookedCall) -> usize {
    let caller = call.caller();
    let result = call.forward();
    release_if_reaped(result as c_int, caller);
    result
}

/// Handles the wait that describes the child in a `siginfo_t`.
///
/// # Safety
/// The call must be one of `waitid`.
unsafe fn on_waitid(call: HookedCall) -> usize {
    let (child, caller) = (call.argument(2) as *const libc::siginfo_t, call.caller());
    let result = call.forward();
    if result as c_int == 0 && !child.is_null() {
        // SAFETY: `waitid` has succeeded, so it has just written the id behind its third argument.
        release_if_reaped(unsafe { (*child).si_pid() }, caller);
    }
    result
}
