//! A second process of the command, which takes the tracer out of a watched process when the command
//! is done or dead. It holds a lock until then, so that only one command at a time is attached.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::interrupt::{self, TICK};
use super::process::Identity;

/// The argument that makes the command run as a guard.
pub const ARGUMENT: &str = "--guard-process";

/// How long the guard of an earlier command may take to finish.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Guard(Child);

impl Guard {
    /// Returns `None` if another command is attached to the process.
    pub fn start(process: Identity) -> io::Result<Option<Self>> {
        let (lock, start) = (File::open(format!("/proc/{}", process.pid))?, Instant::now());
        loop {
            match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => break,
                Err(Errno::WOULDBLOCK) if start.elapsed() > LONGEST_WAIT => return Ok(None),
                Err(Errno::WOULDBLOCK) => std::thread::sleep(TICK),
                Err(error) => return Err(error.into()),
            }
        }
        let mut command = Command::new("/proc/self/exe");
        command.arg0("cargo-heapcheck").args([ARGUMENT, &serde_json::to_string(&process)?]);
        command.process_group(0).stdin(Stdio::piped()).stdout(lock).stderr(Stdio::null());
        Ok(Some(Self(command.spawn()?)))
    }

    /// Has the guard do its work now, and tells whether that has succeeded.
    pub fn finish(&mut self) -> bool {
        // Waiting closes its input.
        self.0.wait().is_ok_and(|status| status.success())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Waits, as a guard, until it is time to work. Returns the process that `argument` names.
pub fn await_turn(argument: &str) -> io::Result<Identity> {
    // A signal that is sent to the command by name must leave the guard alive.
    interrupt::install()?;
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(serde_json::from_str(argument)?)
}
