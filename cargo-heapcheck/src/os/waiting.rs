//! Waits for the threads that this thread traces, a tick at a time.

#![allow(unsafe_code)]

use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;

use super::interrupt::TICK;
use super::ptrace::Tracee;

/// `waitpid` has no time limit, so a timer interrupts it. It belongs to the thread that made it.
pub struct Waiter(libc::timer_t);

impl Waiter {
    pub fn new() -> io::Result<Self> {
        extern "C" fn wake(_: i32) {}
        let tick = libc::timespec { tv_sec: 0, tv_nsec: TICK.as_nanos() as i64 };
        // SAFETY: zeroes are valid for the structures, and the handler does nothing.
        unsafe {
            let (mut action, mut event): (libc::sigaction, libc::sigevent) = (zeroed(), zeroed());
            action.sa_sigaction = wake as *const () as usize;
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGURG;
            event.sigev_notify_thread_id = libc::gettid();
            let (mut timer, pace) =
                (null_mut(), libc::itimerspec { it_interval: tick, it_value: tick });
            let is_set = libc::sigaction(libc::SIGURG, &action, null_mut()) == 0
                && libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
                && libc::timer_settime(timer, 0, &pace, null_mut()) == 0;
            if is_set { Ok(Self(timer)) } else { Err(io::Error::last_os_error()) }
        }
    }

    /// A thread that has stopped or ended, and its status. Other threads' children are left alone.
    pub fn next(&self) -> Option<(Tracee, i32)> {
        let mut status = 0;
        // SAFETY: the call fills the status.
        let thread = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        Some((Tracee(thread.try_into().ok()?), status))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::timer_delete(self.0) };
    }
}
