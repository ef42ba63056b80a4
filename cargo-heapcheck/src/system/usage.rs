//! How much of a processor another process has used, and how often it has woken.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::read_to_string;
use std::time::Duration;

use super::process;

/// The unit of `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

/// Its own time in user code and in the kernel, then that of the children that it has waited for.
pub fn times(pid: u32) -> Option<[Duration; 4]> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    Vec::from_iter(fields.filter_map(|it| Some(TICK * it.parse::<u32>().ok()?))).try_into().ok()
}

/// All of that, with its own to the nanosecond.
pub fn time(pid: u32) -> Option<Duration> {
    let (mut clock, mut now) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call fills what it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut now) == 0
    };
    let [.., user, kernel] = times(pid)?;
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
