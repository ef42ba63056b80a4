//! Asks `/proc` about processes that the command started, and signals them.

#![forbid(unsafe_code)]

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

/// A process, told apart from a later one with the same id by the time at which it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: u64,
}

struct Stat {
    state: char,
    /// In ticks.
    times: [u32; 4],
    threads: usize,
    started: u64,
}

fn stat(path: &str) -> Option<Stat> {
    let bytes = fs::read(path).ok()?;
    // The name comes first, and may hold spaces, parentheses and any bytes.
    let after_name = &bytes[bytes.iter().rposition(|&byte| byte == b')')? + 1..];
    let fields: Vec<&str> =
        std::str::from_utf8(after_name).ok()?.split_whitespace().take(20).collect();
    Some(Stat {
        state: fields.first()?.chars().next()?,
        times: Vec::from_iter(fields.get(11..15)?.iter().map(|it| it.parse().unwrap_or(u32::MAX)))
            .try_into()
            .ok()?,
        threads: fields.get(17)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
    })
}

fn live_stat(pid: u32) -> Option<Stat> {
    // A main thread that has ended is a zombie while the other threads run on.
    stat(&format!("/proc/{pid}/stat"))
        .filter(|stat| !matches!(stat.state, 'Z' | 'X') || stat.threads > 1)
}

impl Identity {
    /// `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, started: live_stat(pid)?.started })
    }

    pub fn is_running(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    pub fn name(self) -> String {
        fs::read_to_string(format!("/proc/{}/comm", self.pid))
            .unwrap_or_default()
            .trim_end()
            .to_owned()
    }

    /// Its executable or, where the system does not tell, its name.
    pub fn program(self) -> std::path::PathBuf {
        fs::read_link(format!("/proc/{}/exe", self.pid)).unwrap_or_else(|_| self.name().into())
    }

    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32).filter(|_| self.is_running()) {
            // It may end by itself at any moment.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// This process and all below it.
    pub fn with_descendants(self) -> Vec<Self> {
        let mut found = Vec::from_iter(self.is_running().then_some(self));
        let mut next = 0;
        while let Some(&Self { pid, .. }) = found.get(next) {
            found.extend(children(pid).into_iter().filter_map(Self::of));
            next += 1;
        }
        found
    }
}

/// All that run below a process, without itself.
pub fn descendants(pid: u32) -> Vec<Identity> {
    Identity::of(pid).into_iter().flat_map(Identity::with_descendants).skip(1).collect()
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn thread_state(pid: u32, thread: u32) -> Option<char> {
    Some(stat(&format!("/proc/{pid}/task/{thread}/stat"))?.state)
}

pub fn thread_is_alive(pid: u32, thread: u32) -> bool {
    thread_state(pid, thread).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// Waits a little for a thread that was killed to have ended, and tells whether it has.
pub fn awaits_end(pid: u32, thread: u32) -> bool {
    (0..100).any(|_| {
        std::thread::sleep(super::interrupt::TICK);
        !thread_is_alive(pid, thread)
    })
}

/// Those that have ended and await reaping are included.
pub fn children(pid: u32) -> Vec<u32> {
    let list = |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok();
    let lists: String = threads(pid).filter_map(list).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// `None` where the system does not tell.
pub fn descriptors(pid: u32) -> Option<std::collections::BTreeSet<u64>> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Without going through them, which kernels before 6.2 cannot do.
pub fn descriptor_count(pid: u32) -> Option<usize> {
    Some(fs::metadata(format!("/proc/{pid}/fd")).ok()?.len() as usize).filter(|&count| count > 0)
}

/// Its own time in user code and in the kernel, then that of the children that it has waited for.
pub fn times(pid: u32) -> Option<[Duration; 4]> {
    Some(stat(&format!("/proc/{pid}/stat"))?.times.map(|ticks| Duration::from_millis(10) * ticks))
}

pub fn thread_count(pid: u32) -> usize {
    live_stat(pid).map_or(0, |stat| stat.threads)
}

/// Whether a thread other than the main one is running, or ready to.
pub fn has_busy_thread(pid: u32) -> bool {
    threads(pid).any(|thread| thread != pid && is_thread_busy(pid, thread))
}

/// Whether any thread is.
pub fn is_busy(pid: u32) -> bool {
    threads(pid).any(|thread| is_thread_busy(pid, thread))
}

fn is_thread_busy(pid: u32, thread: u32) -> bool {
    matches!(thread_state(pid, thread), Some('R' | 'D'))
}

/// Whether the command itself was started with `signal` ignored.
pub fn ignores(signal: i32) -> bool {
    has_signal(std::process::id(), "SigIgn", signal)
}

/// Whether a signal is in one of the sets that a thread's `status` has.
pub fn has_signal(thread: u32, set: &str, signal: i32) -> bool {
    let mask = status_field(thread, set).and_then(|it| u64::from_str_radix(&it, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn thread_is_running(pid: u32, thread: u32) -> bool {
    thread_state(pid, thread) == Some('R')
}

/// A line of a thread's `status`.
pub fn status_field(thread: u32, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{thread}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&bytes).lines().find_map(value)
}
