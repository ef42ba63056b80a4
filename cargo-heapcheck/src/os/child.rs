//! Runs child processes that can be waited for in short ticks, and that never outlive their
//! handles.

#![forbid(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, Signal};

use super::interrupt::{self, TICK};
use super::process::Identity;
use crate::model::error::Interrupted;

/// A child process, which is killed with its descendants when this is dropped.
pub struct Child {
    inner: std::process::Child,
    /// A descriptor that is readable once the child has ended. Kernels before 5.3 have none.
    pidfd: Option<OwnedFd>,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let inner = command.spawn()?;
        let pidfd = rustix::process::pidfd_open(Pid::from_child(&inner), PidfdFlags::empty()).ok();
        Ok(Self { inner, pidfd })
    }

    pub fn pid(&self) -> u32 {
        self.inner.id()
    }

    /// Returns how the child has ended, or `None` if it is still running.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.inner.try_wait().ok().flatten()
    }

    /// Sleeps for `limit`, or until the child ends or `also` is readable.
    pub fn pause(&self, also: Option<BorrowedFd>, limit: Duration) {
        let sources = self.pidfd.iter().map(AsFd::as_fd).chain(also);
        let mut sources: Vec<PollFd> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let tick = if self.pidfd.is_some() { limit } else { limit.min(TICK / 10) };
        // An interruption only shortens the sleep.
        let _ = rustix::event::poll(&mut sources, Timespec::try_from(tick).ok().as_ref());
    }

    /// Waits for the child to end. Returns `None` if it is still running after `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<Option<ExitStatus>, Interrupted> {
        let start = Instant::now();
        loop {
            interrupt::check()?;
            match self.status() {
                None if start.elapsed() < limit => self.pause(None, TICK),
                status => return Ok(status),
            }
        }
    }

    /// Kills the child and its descendants, unless it has ended.
    pub fn kill(&mut self) {
        if self.status().is_some() {
            return;
        }
        let tree = Identity::of(self.pid()).map(Identity::with_descendants).unwrap_or_default();
        let _ = self.inner.kill();
        for process in tree {
            process.signal(Signal::KILL);
        }
        let _ = self.inner.wait();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
