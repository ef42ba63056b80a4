//! A supervisor is a second process of this command, which starts programs for it and sees to their
//! end. It adopts their orphans, and outlives the command even when that is killed.

#![forbid(unsafe_code)]

mod serve;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::{Deserialize, Serialize};

use super::capture::Capture;

pub use self::serve::{GRACE, serve};

/// A supervisor's first argument.
pub const KEEP: &str = "--keep-processes";

#[derive(Serialize, Deserialize)]
pub struct Program {
    /// Its path, and its arguments.
    pub words: Vec<OsString>,
    pub folder: OsString,
    pub environment: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Start(Program),
    Stop,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Started(u32),
    Refused(String),
    Ended { pid: u32, status: i32 },
}

pub struct Supervisor {
    line: BufReader<UnixStream>,
    statuses: HashMap<u32, ExitStatus>,
    /// What its programs print.
    pub output: Capture,
}

impl Supervisor {
    /// Also gives the command that starts it.
    ///
    /// A supervisor stops its programs when the line to it closes. This one holds an `earlier` line
    /// open, so that they stop in reverse order.
    pub fn new(earlier: BorrowedFd) -> io::Result<(Self, Command)> {
        let ((ours, theirs), output) = (UnixStream::pair()?, Capture::new()?);
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cargo-heapcheck").arg(KEEP).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stderr(output.stdio()?);
        command.stdout(earlier.try_clone_to_owned()?);
        Ok((Self { line: BufReader::new(ours), statuses: HashMap::new(), output }, command))
    }

    pub fn line(&self) -> BorrowedFd<'_> {
        self.line.get_ref().as_fd()
    }

    fn send(&mut self, request: &Request) -> io::Result<()> {
        self.line.get_mut().write_all(&[serde_json::to_vec(request)?, vec![b'\n']].concat())
    }

    fn receive(&mut self) -> io::Result<Reply> {
        let mut text = String::new();
        if self.line.read_line(&mut text)? == 0 {
            return Err(io::Error::new(
                ErrorKind::BrokenPipe,
                "heapcheck's helper process was killed",
            ));
        }
        let reply = serde_json::from_str(&text)?;
        if let Reply::Ended { pid, status } = reply {
            self.statuses.insert(pid, ExitStatus::from_raw(status));
        }
        Ok(reply)
    }

    /// Gives its pid, or why it cannot be started.
    pub fn start(&mut self, program: Program) -> io::Result<Result<u32, String>> {
        self.send(&Request::Start(program))?;
        loop {
            match self.receive()? {
                Reply::Started(pid) => {
                    self.statuses.remove(&pid);
                    return Ok(Ok(pid));
                }
                Reply::Refused(cause) => return Ok(Err(cause)),
                Reply::Ended { .. } => {}
            }
        }
    }

    /// How a program or an orphan has ended. It waits for that for `patience` at most.
    pub fn status(&mut self, pid: u32, patience: Duration) -> io::Result<Option<ExitStatus>> {
        let patience = Timespec::try_from(patience).ok();
        while !self.statuses.contains_key(&pid) {
            let mut source = [PollFd::from_borrowed_fd(self.line.get_ref().as_fd(), PollFlags::IN)];
            if self.line.buffer().is_empty()
                && rustix::event::poll(&mut source, patience.as_ref()).unwrap_or(0) == 0
            {
                break;
            }
            self.receive()?;
        }
        Ok(self.statuses.get(&pid).copied())
    }

    /// Has it stop its programs, and waits until it has.
    pub fn stop(&mut self) {
        let _ = self.line.get_ref().set_read_timeout(Some(GRACE * 3));
        if self.send(&Request::Stop).is_ok() {
            while self.receive().is_ok() {}
        }
    }
}
