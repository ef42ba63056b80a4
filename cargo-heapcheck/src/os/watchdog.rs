//! Cleans up after the command if that is killed.
//!
//! The watchdog is a second process of the command, which reads messages from a pipe. When the pipe
//! closes, it kills the processes that it was told of, and removes the scratch folder.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::io::{self, BufRead, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::interrupt;
use super::process::Identity;

/// The argument that makes the command run as the watchdog.
pub const ARGUMENT: &str = "--watch-processes";

/// How many ticks the watchdog waits for the processes that it has killed to end.
const MOST_TICKS_TO_END: usize = 500;

/// What the command tells the watchdog.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// This folder is to be removed.
    Scratch(PathBuf),
    /// This process is to be killed, with its descendants.
    Process(Identity),
    /// This process group is to be killed.
    Group(u32),
    /// This process group is no longer to be killed, since its id may be reused.
    GroupEnded(u32),
}

/// The command's handle on the watchdog.
pub struct Watchdog {
    /// The watchdog's process. It is dropped first, which kills it before it sees the pipe close.
    _process: Child,
    pipe: PipeWriter,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (reader, pipe) = io::pipe()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cargo-heapcheck").arg(ARGUMENT).process_group(0);
        command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { _process: Child::spawn(&mut command)?, pipe })
    }

    /// Returns the pipe to the watchdog, which waits as long as any process holds a copy open.
    pub fn connection(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }

    pub fn tell(&self, message: &Message) {
        if let Ok(text) = serde_json::to_string(message) {
            // Without a watchdog the command still cleans up after itself.
            let _ = (&self.pipe).write_all(format!("{text}\n").as_bytes());
        }
    }
}

/// Runs this process as the watchdog.
pub fn serve() -> io::Result<()> {
    // A signal that is sent to the command by name must leave the watchdog alive to clean up.
    interrupt::install()?;
    let mut cleanup = Cleanup::default();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        if let Ok(message) = serde_json::from_str(&line) {
            cleanup.note(message);
        }
    }
    cleanup.run()
}

/// What the watchdog has to kill and remove.
#[derive(Default)]
struct Cleanup {
    scratch: Option<PathBuf>,
    processes: Vec<Identity>,
    groups: BTreeSet<u32>,
}

impl Cleanup {
    fn note(&mut self, message: Message) {
        match message {
            Message::Scratch(folder) => self.scratch = Some(folder),
            Message::Process(process) => self.add_process(process),
            Message::Group(group) => {
                self.groups.insert(group);
            }
            Message::GroupEnded(group) => {
                self.groups.remove(&group);
            }
        }
    }

    /// Adds a process. Whenever the list is full, it first forgets those that have ended.
    fn add_process(&mut self, process: Identity) {
        if self.processes.len() == self.processes.capacity() {
            self.processes.retain(|known| known.is_running());
            self.processes.reserve(self.processes.len() + 256);
        }
        self.processes.push(process);
    }

    fn run(self) -> io::Result<()> {
        let stopped = stop_with_descendants(self.processes);
        for process in &stopped {
            process.signal(Signal::KILL);
        }
        for group in self.groups {
            kill_group(group);
        }
        for _ in 0..MOST_TICKS_TO_END {
            if !stopped.iter().any(|process| process.is_running()) {
                break;
            }
            std::thread::sleep(interrupt::TICK);
        }
        // The folder goes last, so that its absence shows that the cleanup is over.
        self.scratch.map_or(Ok(()), std::fs::remove_dir_all)
    }
}

/// Stops processes and their descendants, and returns them all.
pub(super) fn stop_with_descendants(mut newest: Vec<Identity>) -> BTreeSet<Identity> {
    let mut stopped = BTreeSet::new();
    // A process that is stopped starts no other, so this comes to an end.
    while !newest.is_empty() {
        newest = newest.into_iter().flat_map(Identity::with_descendants).collect();
        newest.retain(|&process| stopped.insert(process));
        for process in &newest {
            process.signal(Signal::STOP);
        }
    }
    stopped
}

/// Kills every process in a process group.
pub fn kill_group(group: u32) {
    if let Some(group) = Pid::from_raw(group as i32) {
        // The group may be empty.
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
}
