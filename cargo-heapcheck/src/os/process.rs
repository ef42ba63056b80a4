//! Asks `/proc` about processes and their threads, and signals them.
//!
//! Threads, children and descriptors are read in the iterations of every test, and without the
//! `procfs` crate. That opens each entry of a folder that it lists, and takes from 1.5 times as
//! long (children) to 9 times (descriptors). Its count of descriptors takes twice as long.

#![forbid(unsafe_code)]

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

/// A process, told apart from a later one with the same id by the time at which it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: u64,
}

impl Identity {
    /// Identifies the process that has this id now. Returns `None` if it has ended.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, started: live_stat(pid)?.starttime })
    }

    pub fn is_running(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// Returns the name that the kernel has for it, which is empty if it cannot be read.
    pub fn name(self) -> String {
        name(self.pid).unwrap_or_default()
    }

    /// Returns the path of its executable or, where the system does not tell, its name.
    pub fn program(self) -> PathBuf {
        let executable = Process::new(self.pid as i32).and_then(|process| process.exe());
        executable.unwrap_or_else(|_| self.name().into())
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.pid as i32)
            && self.is_running()
        {
            // It may end by itself at any moment.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Lists this process and then its running descendants. The list is empty if it has ended.
    pub fn with_descendants(self) -> Vec<Self> {
        if !self.is_running() {
            return Vec::new();
        }
        let mut found = vec![self];
        let mut next = 0;
        while let Some(&Self { pid, .. }) = found.get(next) {
            found.extend(children(pid).into_iter().filter_map(Self::of));
            next += 1;
        }
        found
    }
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Reads a process's `stat`, unless the process has ended.
fn live_stat(pid: u32) -> Option<Stat> {
    // A main thread that has ended is a zombie while the other threads run on.
    stat(pid).filter(|stat| !is_dead(stat.state) || stat.num_threads > 1)
}

fn thread_state(pid: u32, thread: u32) -> Option<char> {
    Some(Stat::from_file(format!("/proc/{pid}/task/{thread}/stat")).ok()?.state)
}

fn is_dead(state: char) -> bool {
    matches!(state, 'Z' | 'X')
}

/// Lists the entries of a folder whose names are numbers.
fn numbered_entries<T: FromStr>(folder: fs::ReadDir) -> impl Iterator<Item = T> {
    folder.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the name that the kernel has for a process, also for one that awaits reaping.
pub fn name(pid: u32) -> Option<String> {
    read_name(&format!("/proc/{pid}/comm"))
}

/// Returns the name of a thread, or `None` if the thread has ended.
pub fn thread_name(pid: u32, thread: u32) -> Option<String> {
    read_name(&format!("/proc/{pid}/task/{thread}/comm"))
}

fn read_name(path: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_end().to_owned())
}

/// Returns the variables with which a process was started, or none if they cannot be read.
pub fn environment(pid: u32) -> HashMap<OsString, OsString> {
    Process::new(pid as i32).and_then(|process| process.environ()).unwrap_or_default()
}

/// Lists the running descendants of a process.
pub fn descendants(pid: u32) -> Vec<Identity> {
    Identity::of(pid).into_iter().flat_map(Identity::with_descendants).skip(1).collect()
}

/// Lists the children of a process, including those that have ended and await reaping.
pub fn children(pid: u32) -> Vec<u32> {
    let mut children = Vec::new();
    for thread in threads(pid) {
        if let Ok(list) = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")) {
            children.extend(list.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
    }
    children
}

/// Lists the ids of a process's threads.
pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    fs::read_dir(format!("/proc/{pid}/task")).into_iter().flat_map(numbered_entries)
}

/// Counts the threads of a process. The count is 0 if the process has ended.
pub fn thread_count(pid: u32) -> usize {
    live_stat(pid).map_or(0, |stat| stat.num_threads as usize)
}

pub fn thread_is_alive(pid: u32, thread: u32) -> bool {
    thread_state(pid, thread).is_some_and(|state| !is_dead(state))
}

/// Whether a thread is on a processor, or is waiting for one.
pub fn thread_is_running(pid: u32, thread: u32) -> bool {
    thread_state(pid, thread) == Some('R')
}

/// Whether a thread is running, is ready to run, or is waiting for a disk.
fn thread_is_busy(pid: u32, thread: u32) -> bool {
    matches!(thread_state(pid, thread), Some('R' | 'D'))
}

/// Whether any thread of a process is running, is ready to run, or is waiting for a disk.
pub fn is_busy(pid: u32) -> bool {
    threads(pid).any(|thread| thread_is_busy(pid, thread))
}

/// Whether a thread other than the main one is busy, in the sense of [`is_busy`].
pub fn has_busy_thread(pid: u32) -> bool {
    threads(pid).any(|thread| thread != pid && thread_is_busy(pid, thread))
}

/// Lists the open descriptors of a process. Returns `None` where the system does not tell.
pub fn descriptors(pid: u32) -> Option<BTreeSet<u64>> {
    Some(numbered_entries(fs::read_dir(format!("/proc/{pid}/fd")).ok()?).collect())
}

/// Counts the open descriptors of a process without listing them. Returns `None` on kernels before
/// 6.2, which cannot do that.
pub fn descriptor_count(pid: u32) -> Option<usize> {
    let count = fs::metadata(format!("/proc/{pid}/fd")).ok()?.len() as usize;
    (count > 0).then_some(count)
}

/// Returns what a descriptor refers to: a path, or a text such as `socket:[1234]`.
pub fn descriptor_target(pid: u32, descriptor: u64) -> Option<String> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some(target.to_string_lossy().into_owned())
}

/// The CPU time that a process has used, to the kernel's tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuTimes {
    pub user: Duration,
    pub kernel: Duration,
    /// The time in user code of the children that it has waited for.
    pub children_user: Duration,
    /// The time in the kernel of those children.
    pub children_kernel: Duration,
}

/// Reads the CPU time of a process, also of one that awaits reaping.
pub fn times(pid: u32) -> Option<CpuTimes> {
    let stat = stat(pid)?;
    let duration = |ticks: u64| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
    Some(CpuTimes {
        user: duration(stat.utime),
        kernel: duration(stat.stime),
        children_user: duration(stat.cutime as u64),
        children_kernel: duration(stat.cstime as u64),
    })
}

/// Whether the command itself ignores `signal`.
pub fn ignores(signal: i32) -> bool {
    has_signal(std::process::id(), "SigIgn", signal)
}

/// Whether a signal is in one of the sets of a thread's `status`, such as `SigPnd`.
pub fn has_signal(thread: u32, set: &str, signal: i32) -> bool {
    let mask = status_field(thread, set).and_then(|digits| u64::from_str_radix(&digits, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Returns the value of one line of a thread's `status`.
pub fn status_field(thread: u32, name: &str) -> Option<String> {
    // The `procfs` crate takes 1.6 times as long, and fails if the thread's name is not UTF-8.
    let bytes = fs::read(format!("/proc/{thread}/status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&bytes).lines().find_map(value)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_threads_name_may_have_parentheses_and_any_bytes() {
        let check = || {
            rustix::thread::set_name(c"a) Z (\xff").unwrap();
            let pid = std::process::id();
            let thread = rustix::thread::gettid().as_raw_pid() as u32;
            assert!(thread_is_running(pid, thread));
            assert_eq!(status_field(thread, "Tgid"), Some(pid.to_string()));
        };
        std::thread::spawn(check).join().unwrap();
    }

    #[test]
    fn a_child_is_running_until_it_ends() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let identity = Identity::of(child.id()).unwrap();
        assert_eq!(identity.with_descendants(), [identity]);
        assert_eq!(thread_count(child.id()), 1);
        child.wait().unwrap();
        assert!(!identity.is_running());
        assert_eq!(identity.with_descendants(), []);
    }
}
