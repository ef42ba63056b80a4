//! Talks to a supervisor from the command.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::protocol::{self, ARGUMENT, Program, Reply, Request, TERMINATION_TIMEOUT};
use crate::os::capture::Capture;

/// The command's handle on a supervisor.
pub struct Supervisor {
    socket: BufReader<UnixStream>,
    statuses: HashMap<u32, ExitStatus>,
    /// What the supervisor's programs print.
    pub output: Capture,
}

impl Supervisor {
    /// Returns a handle, and the command that starts its supervisor.
    ///
    /// The new supervisor holds open the connection to an `earlier` one, or to the watchdog. That
    /// makes them clean up in reverse order.
    pub fn new(earlier: BorrowedFd) -> io::Result<(Self, Command)> {
        let (ours, theirs) = UnixStream::pair()?;
        let output = Capture::new()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cargo-heapcheck").arg(ARGUMENT).process_group(0);
        command.stdin(OwnedFd::from(theirs)).stderr(output.stdio()?);
        command.stdout(earlier.try_clone_to_owned()?);
        Ok((Self { socket: BufReader::new(ours), statuses: HashMap::new(), output }, command))
    }

    /// Returns the socket to the supervisor, which stops its programs when the last copy closes.
    pub fn connection(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }

    fn send(&self, request: &Request) -> io::Result<()> {
        protocol::send(self.socket.get_ref(), request)
    }

    fn receive(&mut self) -> io::Result<Reply> {
        let mut text = String::new();
        if self.socket.read_line(&mut text)? == 0 {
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

    /// Starts a program, and returns its pid or the reason why it cannot be started.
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

    /// Returns how a program or an orphan has ended, or `None` if the supervisor is silent for
    /// `timeout` before it has.
    pub fn status(&mut self, pid: u32, timeout: Duration) -> io::Result<Option<ExitStatus>> {
        while !self.statuses.contains_key(&pid) && self.has_reply_within(timeout) {
            self.receive()?;
        }
        Ok(self.statuses.get(&pid).copied())
    }

    fn has_reply_within(&self, timeout: Duration) -> bool {
        if !self.socket.buffer().is_empty() {
            return true;
        }
        let mut sources = [PollFd::from_borrowed_fd(self.connection(), PollFlags::IN)];
        let timeout = Timespec::try_from(timeout).ok();
        rustix::event::poll(&mut sources, timeout.as_ref()).is_ok_and(|ready| ready > 0)
    }

    /// Has the supervisor stop its programs, and waits until it has.
    pub fn stop(&mut self) {
        let _ = self.socket.get_ref().set_read_timeout(Some(TERMINATION_TIMEOUT * 3));
        if self.send(&Request::Stop).is_ok() {
            while self.receive().is_ok() {}
        }
    }
}
