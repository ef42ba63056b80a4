//! How much of a processor another process has used, and how often it has woken.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::time::Duration;

use super::process;

/// Its own, to the nanosecond, and that of the children that it has waited for.
pub fn time(pid: u32) -> Option<Duration> {
    let (mut clock, mut now) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call fills what it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut now) == 0
    };
    let [.., user, kernel] = process::times(pid)?;
    is_read.then(|| Duration::new(now.tv_sec as u64, now.tv_nsec as u32) + user + kernel)
}

/// Exact while the thread is stopped.
pub fn thread_time(thread: u32) -> Option<Duration> {
    let text = read_to_string(format!("/proc/{thread}/task/{thread}/schedstat")).ok()?;
    text.split(' ').next()?.parse().ok().map(Duration::from_nanos)
}

/// How often each of its threads has gone to sleep.
pub fn sleeps(pid: u32) -> BTreeMap<u32, u64> {
    let count = |thread| process::status_field(thread, "voluntary_ctxt_switches")?.parse().ok();
    process::threads(pid).filter_map(|thread| Some((thread, count(thread)?))).collect()
}
