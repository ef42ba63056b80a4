//! The watchdog is a second process of the command, which does nothing unless that is killed. Then it
//! kills the processes that it was told of, and removes the scratch folder.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::io::{self, BufRead, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::interrupt;
use super::process::Identity;

/// The watchdog's first argument.
pub const WATCH: &str = "--watch-processes";

#[derive(Serialize, Deserialize)]
pub enum News {
    Scratch(PathBuf),
    /// It stands for those below it too.
    Process(Identity),
    Group(u32),
    /// Its id may now come to be another's.
    GroupEnded(u32),
}

pub struct Watchdog {
    /// Dropping this kills it, before it can see the line close.
    _process: Child,
    line: PipeWriter,
}

impl Watchdog {
    pub fn start(scratch: &Path) -> io::Result<Self> {
        let (theirs, line) = io::pipe()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cargo-heapcheck").arg(WATCH).process_group(0);
        command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = Self { _process: Child::spawn(&mut command)?, line };
        watchdog.tell(&News::Scratch(scratch.to_owned()));
        Ok(watchdog)
    }

    /// Whoever holds a copy open keeps the watchdog waiting.
    pub fn line(&self) -> BorrowedFd<'_> {
        self.line.as_fd()
    }

    pub fn tell(&self, news: &News) {
        // Without a watchdog the command still cleans up after itself.
        let _ = serde_json::to_string(news)
            .map(|text| (&self.line).write_all(format!("{text}\n").as_bytes()));
    }
}

/// The watchdog's own side.
pub fn serve() -> io::Result<()> {
    // A signal that is meant for the command by name must leave this to clean up.
    interrupt::install()?;
    let (mut scratch, mut processes, mut groups) = (None, Vec::new(), BTreeSet::new());
    let lines = io::stdin().lock().lines().map_while(Result::ok);
    for news in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
        match news {
            News::Scratch(folder) => scratch = Some(folder),
            News::Process(process) => {
                if processes.len() == processes.capacity() {
                    processes.retain(|it: &Identity| it.is_running());
                    processes.reserve(processes.len() + 256);
                }
                processes.push(process);
            }
            News::Group(group) => _ = groups.insert(group),
            News::GroupEnded(group) => _ = groups.remove(&group),
        }
    }
    // A process that is stopped starts no other, so this comes to an end.
    let mut stopped = BTreeSet::new();
    loop {
        let all = Vec::from_iter(processes.iter().flat_map(|it| it.with_descendants()));
        processes = Vec::from_iter(all.into_iter().filter(|&it| stopped.insert(it)));
        processes.iter().for_each(|process| process.signal(Signal::STOP));
        if processes.is_empty() {
            break;
        }
    }
    stopped.iter().for_each(|process| process.signal(Signal::KILL));
    groups.into_iter().for_each(kill_group);
    // The folder goes last, so that its absence tells that all is over.
    for _ in (0..500).take_while(|_| stopped.iter().any(|process| process.is_running())) {
        std::thread::sleep(interrupt::TICK);
    }
    scratch.map_or(Ok(()), std::fs::remove_dir_all)
}

pub fn kill_group(group: u32) {
    if let Some(group) = Pid::from_raw(group as i32) {
        // It may be empty.
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    }
}
