//! The socket through which `cargo heapcheck snapshot` reaches a running recorder.
//!
//! It lies beside the tracer, so a process's own mappings say where.

use std::fs::Permissions;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::model::error::usage;
use crate::os::process::{self, Identity};

const SOCKET: &str = "recorder";
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_REQUEST: u64 = 1024;

pub struct Listener(UnixListener);

impl Listener {
    pub fn open(scratch: &Path) -> Result<Self> {
        let path = scratch.join(SOCKET);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen at {}", path.display()))?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// `take` gets a pid and a name, and gives the name that the snapshot got.
    pub fn answer(&self, mut take: impl FnMut(u32, &str) -> Option<String>) {
        while let Ok((mut stream, _)) = self.0.accept() {
            let mut request = String::new();
            let read = stream
                .set_read_timeout(Some(PATIENCE))
                .and_then(|()| (&stream).take(LONGEST_REQUEST).read_to_string(&mut request));
            let taken = read
                .ok()
                .and_then(|_| request.split_once(' '))
                .and_then(|(pid, name)| take(pid.parse().ok()?, name));
            // The other side takes silence for a refusal.
            let _ = stream.write_all(taken.unwrap_or_default().as_bytes());
        }
    }
}

fn socket_of(pid: u32) -> Option<PathBuf> {
    let maps =
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/maps")).ok()?).into_owned();
    let files = maps
        .lines()
        .filter(|line| line.contains(" r-xp "))
        .filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let mut tracers = files.filter(|file| file.ends_with(heapcheck_tracer::protocol::TRACER_FILE));
    tracers.find_map(|tracer| Some(tracer.with_file_name(SOCKET)).filter(|socket| socket.exists()))
}

/// Of a recorded process or, for the pid of the command itself, of all that it records. Gives each
/// process, and the name that its snapshot got.
pub fn snapshot(pid: u32, name: &str) -> Result<Vec<(Identity, String)>> {
    let Some(process) = Identity::of(pid) else {
        return Err(usage(format!(
            "there is no process {pid}\nhelp: give the pid of a program that is being recorded"
        )));
    };
    let candidates =
        if socket_of(pid).is_some() { vec![process] } else { process::descendants(pid) };
    let mut taken = Vec::new();
    for (process, socket) in candidates.into_iter().filter_map(|it| Some((it, socket_of(it.pid)?)))
    {
        let ask = || {
            let (mut stream, mut answer) = (UnixStream::connect(&socket)?, String::new());
            write!(stream, "{} {}", process.pid, &name[..name.floor_char_boundary(124)])?;
            stream.shutdown(Shutdown::Write)?;
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        let answer = ask()
            .with_context(|| format!("cannot reach the recorder of process {}", process.pid))?;
        taken.extend((!answer.is_empty()).then_some((process, answer)));
    }
    if taken.is_empty() {
        return Err(usage(format!(
            "process {pid} (`{}`) is not being recorded, or is another user's\nhelp: start it with `cargo heapcheck run --record FILE -- CMD`",
            process.name()
        )));
    }
    Ok(taken)
}
