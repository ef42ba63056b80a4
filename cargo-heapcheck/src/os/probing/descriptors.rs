//! Looks up the descriptors of a probed thread, and raises the command's limit on its own.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns the path of the file that a thread has open, or the kernel's name for a pipe or a socket.
pub fn path(thread: u32, descriptor: i32) -> Option<String> {
    let path = std::fs::read_link(format!("/proc/{thread}/fd/{descriptor}")).ok()?;
    Some(path.to_string_lossy().into_owned())
}

/// Lets the command open as many files as its hard limit allows.
pub fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this is refused, the old limit may well be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
