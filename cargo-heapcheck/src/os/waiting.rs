//! Waits for the threads that this thread traces, a tick at a time.

#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;

use super::interrupt::TICK;
use super::ptrace::Tracee;

/// A timer that interrupts `waitpid`, which has no time limit of its own. It works only for the
/// thread that made it.
pub struct Waiter(libc::timer_t);

impl Waiter {
    pub fn new() -> io::Result<Self> {
        extern "C" fn wake(_: i32) {}
        // SAFETY: the structure holds only integers and an optional function, so zeroes are valid.
        let mut action: libc::sigaction = unsafe { zeroed() };
        action.sa_sigaction = wake as *const () as usize;
        // SAFETY: `action` is initialised, and a handler that does nothing is async-signal-safe.
        check(unsafe { libc::sigaction(libc::SIGURG, &action, null_mut()) })?;

        // SAFETY: the structure holds only integers and a raw pointer, so zeroes are valid.
        let mut event: libc::sigevent = unsafe { zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = libc::SIGURG;
        event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
        let mut timer = null_mut();
        // SAFETY: the call reads `event` and writes `timer`, which both outlive it.
        check(unsafe { libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) })?;
        let waiter = Self(timer);

        let tick = libc::timespec { tv_sec: 0, tv_nsec: TICK.as_nanos() as i64 };
        let schedule = libc::itimerspec { it_interval: tick, it_value: tick };
        // SAFETY: the timer was just created, and the pointer for its old setting may be null.
        check(unsafe { libc::timer_settime(timer, 0, &schedule, null_mut()) })?;
        Ok(waiter)
    }

    /// Waits up to a tick for a tracee to stop or end, and returns it with its wait status. The
    /// children of the command's other threads are left alone.
    pub fn next(&self) -> Option<(Tracee, i32)> {
        let mut status = 0;
        // SAFETY: the call writes one integer, and `status` is one.
        let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        Some((Tracee(thread.try_into().ok()?), status))
    }
}

fn check(result: i32) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // SAFETY: `new` created the timer, and only this deletes it.
        unsafe { libc::timer_delete(self.0) };
    }
}
