//! Reads how much CPU time another process has used, and how often it has slept.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Schedstat;

use super::process;

/// Returns the CPU time of a process and of the children that it has waited for. Its own part is
/// exact to the nanosecond.
pub fn time(pid: u32) -> Option<Duration> {
    let own = own_time(pid)?;
    let times = process::times(pid)?;
    Some(own + times.children_user + times.children_kernel)
}

fn own_time(pid: u32) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the call writes one `clockid_t`, and `clock` is one.
    if unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) } != 0 {
        return None;
    }
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and `now` is one.
    if unsafe { libc::clock_gettime(clock, &mut now) } != 0 {
        return None;
    }
    Some(Duration::new(now.tv_sec as u64, now.tv_nsec as u32))
}

/// Returns the CPU time of one thread. It is exact while the thread is stopped.
pub fn thread_time(thread: u32) -> Option<Duration> {
    Some(Duration::from_nanos(schedstat(thread)?.sum_exec_runtime))
}

/// Returns how long a thread has waited for a processor.
pub fn time_in_queue(thread: u32) -> Option<Duration> {
    Some(Duration::from_nanos(schedstat(thread)?.run_delay))
}

fn schedstat(thread: u32) -> Option<Schedstat> {
    Schedstat::from_file(format!("/proc/{thread}/task/{thread}/schedstat")).ok()
}

/// Counts how often each thread of a process has gone to sleep.
pub fn sleeps(pid: u32) -> BTreeMap<u32, u64> {
    let count = |thread| process::status_field(thread, "voluntary_ctxt_switches")?.parse().ok();
    process::threads(pid).filter_map(|thread| Some((thread, count(thread)?))).collect()
}
