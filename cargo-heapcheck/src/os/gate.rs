//! Starts a program, and holds it back from `exec` until a probe is attached.

#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Starts a command, and calls `prepare` with the new process's id before that executes the
/// program. If `prepare` fails, the program never runs. If no process comes to exist, it is not
/// called.
pub fn start<T>(
    mut command: Command,
    prepare: impl FnOnce(u32) -> anyhow::Result<T>,
) -> anyhow::Result<(io::Result<Child>, Option<T>)> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    let inherited = ours.as_raw_fd();
    // SAFETY: the closure only makes system calls, which is allowed between `fork` and `exec`. The
    // descriptor that it closes is the child's copy of our end, which nothing in the child uses.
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
        let prepared = match ours.read_exact(&mut pid) {
            Ok(()) => prepare(u32::from_ne_bytes(pid)).map(Some),
            Err(_) => Ok(None),
        };
        if prepared.is_ok() {
            // If the child has died, `spawn` says why.
            let _ = ours.write_all(&[0]);
        }
        drop(ours);
        let child = starting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((child, prepared?))
    })
}
