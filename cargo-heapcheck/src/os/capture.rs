//! Collects a process's output in an anonymous file, which never blocks it and needs no draining.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::fs::{FallocateFlags, MemfdFlags, OFlags};

/// How many bytes at the end of the output are kept.
const TAIL: u64 = 64 << 10;

/// The output that a process has written so far.
pub struct Capture(File);

impl Capture {
    pub fn new() -> io::Result<Self> {
        let file = rustix::fs::memfd_create("heapcheck-output", MemfdFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self(file.into()))
    }

    /// Returns a stream for a child to write to.
    pub fn stdio(&self) -> io::Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }

    /// Returns the whole output.
    pub fn all(&self) -> io::Result<String> {
        self.last(u64::MAX)
    }

    /// Returns the end of the output.
    pub fn tail(&self) -> io::Result<String> {
        self.last(TAIL)
    }

    fn last(&self, most: u64) -> io::Result<String> {
        let length = self.0.metadata()?.len();
        let mut bytes = vec![0; length.min(most) as usize];
        let read = self.0.read_at(&mut bytes, length.saturating_sub(most))?;
        Ok(String::from_utf8_lossy(&bytes[..read]).into_owned())
    }

    pub fn clear(&self) -> io::Result<()> {
        self.0.set_len(0)
    }

    /// Frees the memory of all but the tail, for a process that prints without end.
    pub fn trim_to_tail(&self) -> io::Result<()> {
        let excess = self.0.metadata()?.len().saturating_sub(TAIL);
        if excess > 0 {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(&self.0, flags, 0, excess)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn trimming_keeps_the_tail() {
        let capture = Capture::new().unwrap();
        let tail = "b".repeat(TAIL as usize);
        (&capture.0).write_all(format!("aaa{tail}").as_bytes()).unwrap();
        capture.trim_to_tail().unwrap();
        assert_eq!(capture.tail().unwrap(), tail);
    }
}
