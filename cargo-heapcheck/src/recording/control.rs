//! Lets `cargo heapcheck snapshot` reach a running recorder through a socket.
//!
//! The socket lies beside the tracer's library, so a recorded process's own mappings lead to it.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use heapcheck_tracer::protocol::TRACER_FILE;

use crate::model::error::usage;
use crate::model::text::cut;
use crate::os::mapped_files;
use crate::os::process::{self, Identity};

const SOCKET_NAME: &str = "recorder";
/// What follows the pid in a request for holders.
const WITH_HOLDERS: &str = "+";

const READ_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REQUEST_BYTES: u64 = 1024;
const MAX_NAME_BYTES: usize = 124;

pub struct SnapshotRequest {
    pub pid: u32,
    pub name: String,
    pub with_holders: bool,
}

/// The recorder's end of the socket.
pub struct SnapshotListener(UnixListener);

impl SnapshotListener {
    pub fn open(scratch: &Path) -> Result<Self> {
        let path = scratch.join(SOCKET_NAME);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen at {}", path.display()))?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Answers the requests that are waiting. `take_snapshot` returns the name that the snapshot got.
    pub fn answer_requests(
        &self,
        mut take_snapshot: impl FnMut(&SnapshotRequest) -> Option<String>,
    ) {
        while let Ok((mut stream, _)) = self.0.accept() {
            // A client takes an empty answer for a refusal, and one that has gone needs none.
            if let Some(request) = read_request(&stream)
                && let Some(name) = take_snapshot(&request)
            {
                let _ = stream.write_all(name.as_bytes());
            }
        }
    }
}

fn read_request(stream: &UnixStream) -> Option<SnapshotRequest> {
    let mut request = String::new();
    stream.set_read_timeout(Some(READ_TIMEOUT)).ok()?;
    stream.take(MAX_REQUEST_BYTES).read_to_string(&mut request).ok()?;
    let (pid, name) = request.split_once(' ')?;
    let (pid, with_holders) =
        (pid.trim_end_matches(WITH_HOLDERS).parse().ok()?, pid.ends_with(WITH_HOLDERS));
    Some(SnapshotRequest { pid, name: name.to_owned(), with_holders })
}

fn send_request(socket: &Path, pid: u32, name: &str, with_holders: bool) -> io::Result<String> {
    let mut stream = UnixStream::connect(socket)?;
    let mark = if with_holders { WITH_HOLDERS } else { "" };
    write!(stream, "{pid}{mark} {}", cut(name, MAX_NAME_BYTES))?;
    stream.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

fn find_socket(pid: u32) -> Option<PathBuf> {
    mapped_files::with_code(pid)
        .iter()
        .filter(|file| file.ends_with(TRACER_FILE))
        .map(|tracer| tracer.with_file_name(SOCKET_NAME))
        .find(|socket| socket.exists())
}

/// Takes a snapshot of a recorded process or, given the pid of the command itself, of all processes
/// that it records. Returns each process with the name that its snapshot got.
pub fn request_snapshot(
    pid: u32,
    name: &str,
    with_holders: bool,
) -> Result<Vec<(Identity, String)>> {
    let Some(named) = Identity::of(pid) else {
        return Err(usage(format!(
            "there is no process {pid}\nhelp: give the pid of a program that is being recorded"
        )));
    };
    let candidates =
        if find_socket(pid).is_some() { vec![named] } else { process::descendants(pid) };
    let mut taken = Vec::new();
    for process in candidates {
        let Some(socket) = find_socket(process.pid) else { continue };
        let answer = send_request(&socket, process.pid, name, with_holders)
            .with_context(|| format!("cannot reach the recorder of process {}", process.pid))?;
        if !answer.is_empty() {
            taken.push((process, answer));
        }
    }
    if taken.is_empty() {
        return Err(usage(format!(
            "process {pid} (`{}`) is not being recorded, is another user's, or cannot be scanned\nhelp: start it with `cargo heapcheck run --record FILE -- CMD`",
            named.name()
        )));
    }
    Ok(taken)
}
