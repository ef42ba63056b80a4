//! Defines the messages between the command and a supervisor. Each is one line of JSON.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The argument that makes the command run as a supervisor.
pub const ARGUMENT: &str = "--keep-processes";

/// How long a supervisor waits after `SIGTERM` before it sends `SIGKILL`.
pub const TERMINATION_TIMEOUT: Duration = Duration::from_secs(5);

/// A program for a supervisor to start.
#[derive(Serialize, Deserialize)]
pub struct Program {
    /// The program's path, followed by its arguments.
    pub words: Vec<OsString>,
    /// The working directory.
    pub folder: OsString,
    /// The whole environment. Nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
}

/// A message from the command.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Program),
    /// The supervisor is to stop all its descendants, and then end.
    Stop,
}

/// A message from the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The program is running, with this pid.
    Started(u32),
    /// The program could not be started, for this reason.
    Refused(String),
    /// A program or an orphan has ended, with this raw wait status.
    Ended { pid: u32, status: i32 },
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    socket.write_all(&bytes)
}
