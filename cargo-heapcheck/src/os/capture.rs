//! Collects a process's output in an anonymous file, which never blocks it and needs no draining.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::fs::{FallocateFlags, MemfdFlags, OFlags};

/// How much of the end of a test's output is kept.
const TAIL: u64 = 64 << 10;

pub struct Capture(File);

impl Capture {
    pub fn new() -> io::Result<Self> {
        let file = rustix::fs::memfd_create("heapcheck-output", MemfdFlags::CLOEXEC)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self(file.into()))
    }

    pub fn stdio(&self) -> io::Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }

    pub fn all(&self) -> io::Result<String> {
        self.last(u64::MAX)
    }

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

    /// Gives back the memory of all but the tail, for a test that prints without end.
    pub fn shed(&self) -> io::Result<()> {
        match self.0.metadata()?.len().saturating_sub(TAIL) {
            0 => Ok(()),
            excess => Ok(rustix::fs::fallocate(
                &self.0,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                0,
                excess,
            )?),
        }
    }
}
