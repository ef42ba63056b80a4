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
use rustix::fs::SealFlags;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};

use crate::model::error::MeasureError;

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
    pub fn catch_up(&mut self) -> Result<(), MeasureError> {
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
            return self.validate().and(Err(MeasureError::DamagedLedger));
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
    pub fn validate(&self) -> Result<(), MeasureError> {
        let code = self.header().failure.load(Acquire);
        if self.header().magic.load(Relaxed) != MAGIC {
            return Err(MeasureError::DamagedLedger);
        }
        if let Some(needed) = self.header().foreign_library.load(Acquire).checked_sub(1) {
            return Err(MeasureError::LibraryVersion { needed });
        }
        match TraceFailure::ALL.into_iter().find(|&failure| failure as u32 == code) {
            Some(failure) => Err(MeasureError::TracerFailed(failure)),
            None if code == 0 => Ok(()),
            None => Err(MeasureError::DamagedLedger),
        }
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        let _ = unsafe { rustix::mm::munmap(self.start, self.mapped) };
    }
}

pub fn path<const N: usize>(text: &Text<N>) -> PathBuf {
    OsString::from_vec(text.bytes().collect()).into()
}

/// Takes a mapping of its own of each ledger of a check. The recorder is one.
pub trait LedgerSink {
    fn add(&self, pid: u32, ledger: Ledger);

    /// Takes a snapshot of the processes that are running, and returns when that is done.
    fn snapshot(&self, name: &str);
}
