//! Starts a program, and holds it back until someone is watching.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// `prepare` gets the new process's id before that executes the program. If it fails, the program never runs.
pub fn start<T>(
    mut command: Command,
    prepare: impl FnOnce(u32) -> anyhow::Result<T>,
) -> anyhow::Result<(io::Result<Child>, Option<T>)> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    let inherited = ours.as_raw_fd();
    // SAFETY: it makes only system calls, and the child does not use its copy of our end.
    unsafe {
        command.pre_exec(move || {
            libc::close(inherited);
            theirs.write_all(&std::process::id().to_ne_bytes())?;
            theirs.read_exact(&mut [0])
        })
    };
    std::thread::scope(|scope| {
        // `spawn` returns only after the `exec`.
        let starting = scope.spawn(move || command.spawn());
        let mut pid = [0; 4];
        let prepared =
            ours.read_exact(&mut pid).ok().map(|()| prepare(u32::from_ne_bytes(pid))).transpose();
        if prepared.is_ok() {
            // If the child has died, `spawn` says why.
            let _ = ours.write_all(&[0]);
        }
        drop(ours);
        let child = starting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((child, prepared?))
    })
}
