//! The functions that start, join and reap threads and child processes.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::ledger::resources::{CHILDREN, DETACHED, THREADS};
use crate::preload::arch::Caller;
use crate::preload::next::passing_hooks;
use crate::preload::process::PROCESS;
use crate::preload::{holdings, kernel};

const MOST_YIELDS: u32 = 10_000;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const c_void, state: *mut c_int) -> c_int;
}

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
        // SAFETY: they are the program's attributes.
        unsafe { pthread_attr_getdetachstate(attributes, &mut state) };
    }
    let extent = if state == libc::PTHREAD_CREATE_DETACHED { DETACHED } else { 0 };
    PROCESS.threads_starting.fetch_add(1, AcqRel);
    let error = create();
    // The new thread may already have freed the place of its id.
    if error == 0 && PROCESS.has_resources.load(Relaxed) && kernel::is_readable(thread as usize) {
        // SAFETY: it is readable.
        let id = unsafe { thread.read_volatile() };
        holdings::enter(caller, |book, origin| book.acquire(THREADS, id, extent, origin));
    }
    PROCESS.threads_starting.fetch_sub(1, AcqRel);
    error
}

/// From now on it is held only while it runs, which the command can see. A thread can detach itself
/// before its creator has entered it.
fn let_go(thread: u64) {
    for _ in (0..MOST_YIELDS).take_while(|_| PROCESS.has_resources.load(Relaxed)) {
        let is_starting = PROCESS.threads_starting.load(Acquire) > 0;
        let was_joinable = holdings::with_book(|book, _| {
            book.find(THREADS, thread)
                .is_some_and(|it| it.extent.swap(DETACHED, Relaxed) != DETACHED)
        });
        if was_joinable != Some(false) || !is_starting {
            return;
        }
        kernel::yield_now();
    }
}

pub fn child_started(pid: u32, caller: Caller) {
    holdings::enter(caller, |book, origin| book.acquire(CHILDREN, pid.into(), 0, origin));
}

/// A wait also tells of a child that has only stopped.
fn waited(pid: c_int, caller: Caller) {
    if pid > 0
        && PROCESS.has_resources.load(Relaxed)
        && kernel::thread_has_ended(pid as u32, pid as u32)
    {
        holdings::enter(caller, |book, origin| book.release_handle(CHILDREN, pid as u64, origin));
    }
}

passing_hooks! {
    |arguments, caller, call|
    pthread_detach pthread_join => {
        let_go(arguments[0] as u64);
        call()
    }
    pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np => {
        let result = call();
        if result as c_int == 0 {
            let_go(arguments[0] as u64);
        }
        result
    }
    fork => {
        let result = call();
        if result as c_int > 0 {
            child_started(result as u32, caller);
        }
        result
    }
    wait waitpid wait3 wait4 => {
        let result = call();
        waited(result as c_int, caller);
        result
    }
    waitid => {
        let (result, child) = (call(), arguments[2] as *const libc::siginfo_t);
        if result as c_int == 0 && !child.is_null() {
            waited((*child).si_pid(), caller);
        }
        result
    }
}
