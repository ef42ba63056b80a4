//! Maps a ledger into the command. The traced program can write anything to it, so every count and
//! index in it is checked before use.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_void};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use anyhow::{Context, Result, ensure};
use heapcheck_tracer::ledger::resources::Log;
use heapcheck_tracer::ledger::{
    CAPACITY, HEADER_BYTES, Header, LOG_OFFSET, Label, Launch, MAGIC, PAGES_OFFSET, Page, Reader,
    Ring, Text, TraceFailure,
};
use heapcheck_tracer::protocol::LIBRARY_VERSION;
use rustix::fs::SealFlags;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};

use crate::check::Obstacle;

/// A thread leaves at most one page blank, for the moment between taking and labelling it.
const MOST_BLANK_PAGES: usize = 8192;

pub struct Ledger {
    start: *mut c_void,
    mapped: usize,
    file_size: usize,
    /// The pages that were in use at the last [`Ledger::catch_up`].
    pages: usize,
}

// SAFETY: the mapping belongs to this value, and holds only atomics.
unsafe impl Send for Ledger {}

impl Ledger {
    /// Maps the file. The descriptor is not kept: there may be thousands of ledgers.
    pub fn open(file: OwnedFd) -> Result<Self> {
        let file_size = (rustix::fs::fstat(&file)?.st_size as usize).min(CAPACITY);
        let is_sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        ensure!(
            is_sealed && file_size >= HEADER_BYTES,
            "a process sent a file that is not a ledger"
        );
        let (mapped, access) = (file_size.min(PAGES_OFFSET), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, within a file that cannot shrink.
        let start = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), mapped, access, MapFlags::SHARED, &file, 0)
        };
        Ok(Self { start: start.context("cannot map a ledger")?, mapped, file_size, pages: 0 })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping covers a header, and any bits are valid for its atomics.
        unsafe { &*self.start.cast() }
    }

    /// Extends [`Ledger::pages`] to those that the process has taken by now.
    pub fn catch_up(&mut self) -> Result<(), Obstacle> {
        let fitting = self.file_size.saturating_sub(PAGES_OFFSET) / size_of::<Page>();
        let pages = (self.header().pages.load(Acquire) as usize).clamp(self.pages, fitting);
        let needed = PAGES_OFFSET + pages * size_of::<Page>();
        if pages > 0 && needed > self.mapped {
            let wanted = needed.next_power_of_two().min(self.file_size);
            // SAFETY: the mapping is ours, nothing borrows it, and it stays within the file.
            let moved = unsafe {
                rustix::mm::mremap(self.start, self.mapped, wanted, MremapFlags::MAYMOVE)
            };
            (self.start, self.mapped) = (moved.context("cannot map more of a ledger")?, wanted);
        }
        let known = std::mem::replace(&mut self.pages, pages);
        // Reading a page gives it memory, so a wild count must not be followed to its end.
        let mut blank = self.pages()[known..].iter().filter(|page| page.kind.load(Relaxed) == 0);
        if blank.nth(MOST_BLANK_PAGES).is_some() {
            self.pages = known;
            return self.vouch().and(Err(damaged()));
        }
        Ok(())
    }

    pub fn pages(&self) -> &[Page] {
        if self.pages == 0 {
            return &[];
        }
        // SAFETY: `catch_up` has mapped this many, and any bits are valid for their atomics.
        unsafe { std::slice::from_raw_parts(self.start.byte_add(PAGES_OFFSET).cast(), self.pages) }
    }

    /// `None` if the file is too short for it.
    pub fn ring(&self, reader: Reader) -> Option<&Ring> {
        // SAFETY: the mapping covers both rings, and any bits are valid for their atomics.
        (self.mapped >= PAGES_OFFSET).then(|| unsafe {
            &*self.start.byte_add(HEADER_BYTES).cast::<Ring>().add(reader as usize)
        })
    }

    /// Tells the process to write no more events.
    pub fn decline_events(&self, reader: Reader) {
        self.ring(reader).inspect(|ring| ring.declined.0.store(1, Relaxed));
    }

    /// `None` if the file is too short for it.
    pub fn log(&self) -> Option<&Log> {
        // SAFETY: the mapping covers it, and any bits are valid for its atomics.
        (self.mapped >= PAGES_OFFSET).then(|| unsafe { &*self.start.byte_add(LOG_OFFSET).cast() })
    }

    /// A name that the program has given and, for an owner, whether it has gone.
    pub fn label(&self, id: u32) -> Option<(String, bool)> {
        let (page, position) = Page::of_id::<Label>(id)?;
        let label = self.pages().get(page)?.finished::<Label>().get(position)?;
        let text = String::from_utf8_lossy(&Vec::from_iter(label.text.bytes())).into_owned();
        Some((text, label.is_gone.load(Relaxed) != 0))
    }

    pub fn program(&self) -> PathBuf {
        path(&self.header().program)
    }

    /// Whether the process began by `fork`, not by `exec`.
    pub fn is_fork(&self) -> bool {
        self.header().is_fork.load(Relaxed) != 0
    }

    /// What the process passed to `exit`, if it has called that.
    pub fn exit(&self) -> Option<i32> {
        self.header().exit.load(Acquire).checked_sub(1).map(|status| status as i32)
    }

    /// The programs that this process, or a `vfork` child of it, has executed, with their pids.
    pub fn launches(&self) -> Vec<(u32, PathBuf)> {
        let launches = self.pages().iter().flat_map(Page::finished::<Launch>);
        launches
            .map(|launch| (launch.pid.load(Acquire), path(&launch.program)))
            .filter(|&(pid, _)| pid != 0)
            .collect()
    }

    /// Fails if the accounts are incomplete.
    pub fn vouch(&self) -> Result<(), Obstacle> {
        let code = self.header().failure.load(Acquire);
        if self.header().magic.load(Relaxed) != MAGIC {
            return Err(damaged());
        }
        if let Some(version) = self.header().foreign_library.load(Acquire).checked_sub(1) {
            return Err(Obstacle::new(
                format!(
                    "its heapcheck library needs version {version} of the tracer's interface, and this command has version {LIBRARY_VERSION}"
                ),
                if version > LIBRARY_VERSION.into() {
                    "upgrade the command: `cargo install --locked cargo-heapcheck`"
                } else {
                    "upgrade the `heapcheck` dependency in Cargo.toml"
                },
            ));
        }
        let shorter = "check a shorter run, or a smaller input";
        let (what, help) = match TraceFailure::ALL.into_iter().find(|&cause| cause as u32 == code) {
            None if code == 0 => return Ok(()),
            None => return Err(damaged()),
            Some(TraceFailure::Memory) => (
                "the system refused it memory",
                "raise the process's limits (`ulimit -v`), or free some memory",
            ),
            Some(TraceFailure::Pages) => (
                "its ledger is full",
                "raise the limit on file sizes (`ulimit -f`), or check a shorter run",
            ),
            Some(TraceFailure::Sites) => {
                ("the process has more than 8 million distinct stacks", shorter)
            }
            Some(TraceFailure::Modules) => {
                ("the process has loaded more than 65,535 libraries", shorter)
            }
            Some(TraceFailure::Address) => {
                ("a block lies above 47 bits of address", "use an allocator that stays below that")
            }
            Some(TraceFailure::Unread) => (
                "heapcheck took none of its events for two minutes",
                "check again, on a machine that is less busy",
            ),
            Some(TraceFailure::Kernel) => {
                ("the kernel lacks MADV_WIPEONFORK", "use Linux 4.14 or later, without emulation")
            }
        };
        Err(Obstacle::new(format!("the tracer ran out of room: {what}"), help))
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        let _ = unsafe { rustix::mm::munmap(self.start, self.mapped) };
    }
}

pub fn damaged() -> Obstacle {
    Obstacle::new(
        "the program has overwritten the tracer's ledger",
        "it writes through a stray pointer; look for that with valgrind or AddressSanitizer",
    )
}

pub fn path<const N: usize>(text: &Text<N>) -> PathBuf {
    OsString::from_vec(text.bytes().collect()).into()
}
