//! Maps a ledger into the command. The traced program can write anything to it, so every count and
//! index in it is checked before use.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use anyhow::{Context, Result, bail};
use heapcheck_tracer::ledger::resources::Log;
use heapcheck_tracer::ledger::{
    CAPACITY, HEADER_BYTES, Header, LOG_OFFSET, Label, Launch, MAGIC, PAGES_OFFSET, Page, Reader,
    Ring, Text, TraceFailure,
};

use crate::model::error::MeasureError;
use crate::os::mmap::{self, SharedMapping};

/// The most new pages without a kind that a sound ledger can have. A thread leaves at most one
/// blank, for the moment between taking the page and writing its kind.
const MOST_BLANK_PAGES: usize = 8192;

/// The command's view of one process's ledger.
pub struct Ledger {
    /// The mapped part of the file, which covers at least the header and `page_count` pages.
    mapping: SharedMapping,
    file_size: usize,
    /// The number of pages that were in use at the last [`Ledger::catch_up`].
    page_count: usize,
}

impl Ledger {
    /// Maps the file. The descriptor is not kept: there may be thousands of ledgers.
    pub fn open(file: OwnedFd) -> Result<Self> {
        // Reading beyond the end of a file that has shrunk would kill the command.
        let file_size = match mmap::sealed_size(&file)? {
            Some(size) if size >= HEADER_BYTES => size.min(CAPACITY),
            _ => bail!("a process sent a file that is not a ledger"),
        };
        let mapping = SharedMapping::new(&file, file_size.min(PAGES_OFFSET))
            .context("cannot map a ledger")?;
        Ok(Self { mapping, file_size, page_count: 0 })
    }

    pub fn header(&self) -> &Header {
        // SAFETY: `open` has mapped at least a header, and any bits are valid for its atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    /// Extends [`Ledger::pages`] to those that the process has taken by now.
    pub fn catch_up(&mut self) -> Result<(), MeasureError> {
        let known = self.page_count;
        let fitting = self.file_size.saturating_sub(PAGES_OFFSET) / size_of::<Page>();
        let page_count = (self.header().pages.load(Acquire) as usize).clamp(known, fitting);
        let needed = PAGES_OFFSET + page_count * size_of::<Page>();
        if page_count > 0 && needed > self.mapping.length() {
            let length = needed.next_power_of_two().min(self.file_size);
            self.mapping.resize(length).context("cannot map more of a ledger")?;
        }
        self.page_count = page_count;
        // Reading a page gives it memory, so a wild count must not be followed to its end.
        let mut blank = self.pages()[known..].iter().filter(|page| page.kind.load(Relaxed) == 0);
        if blank.nth(MOST_BLANK_PAGES).is_some() {
            self.page_count = known;
            self.validate()?;
            return Err(MeasureError::DamagedLedger);
        }
        Ok(())
    }

    /// Returns the pages that were in use at the last [`Ledger::catch_up`].
    pub fn pages(&self) -> &[Page] {
        if self.page_count == 0 {
            return &[];
        }
        // SAFETY: `catch_up` has mapped this many pages, and any bits are valid for their atomics.
        unsafe {
            let first = self.mapping.start().byte_add(PAGES_OFFSET).cast();
            std::slice::from_raw_parts(first, self.page_count)
        }
    }

    /// Returns a reader's ring of events, or `None` if the file is too short to have rings.
    pub fn ring(&self, reader: Reader) -> Option<&Ring> {
        if self.mapping.length() < PAGES_OFFSET {
            return None;
        }
        // SAFETY: each reader's ring lies between the header and `PAGES_OFFSET`, which is mapped,
        // and any bits are valid for its atomics.
        Some(unsafe {
            &*self.mapping.start().byte_add(HEADER_BYTES).cast::<Ring>().add(reader as usize)
        })
    }

    /// Tells the process to write no more events.
    pub fn decline_events(&self, reader: Reader) {
        if let Some(ring) = self.ring(reader) {
            ring.declined.0.store(1, Relaxed);
        }
    }

    /// Returns the log of resources, or `None` if the file is too short to have one.
    pub fn log(&self) -> Option<&Log> {
        if self.mapping.length() < PAGES_OFFSET {
            return None;
        }
        // SAFETY: the log lies below `PAGES_OFFSET`, which is mapped, and any bits are valid for
        // its atomics.
        Some(unsafe { &*self.mapping.start().byte_add(LOG_OFFSET).cast() })
    }

    /// Returns the text of a label that the program has given and, for an owner, whether it has
    /// gone.
    pub fn label(&self, id: u32) -> Option<(String, bool)> {
        let (page, position) = Page::of_id::<Label>(id)?;
        let label = self.pages().get(page)?.finished::<Label>().get(position)?;
        let text = String::from_utf8_lossy(&Vec::from_iter(label.text.bytes())).into_owned();
        Some((text, label.is_gone.load(Relaxed) != 0))
    }

    /// Returns the path of the process's executable.
    pub fn program(&self) -> PathBuf {
        path(&self.header().program)
    }

    /// Whether the process began by `fork`, not by `exec`.
    pub fn is_fork(&self) -> bool {
        self.header().is_fork.load(Relaxed) != 0
    }

    /// Whether the process had been running before it got the tracer.
    pub fn is_attached(&self) -> bool {
        self.header().is_attached.load(Relaxed) != 0
    }

    /// Whether the process has blocks that are in no ledger, since they are older than this one.
    pub fn lacks_older_blocks(&self) -> bool {
        self.is_fork() || self.is_attached()
    }

    /// Returns what the process passed to `exit`, if it has called that.
    pub fn exit(&self) -> Option<i32> {
        self.header().exit.load(Acquire).checked_sub(1).map(|status| status as i32)
    }

    /// Lists the programs that this process, or a `vfork` child of it, has executed, with their
    /// pids.
    pub fn launches(&self) -> Vec<(u32, PathBuf)> {
        let launches = self.pages().iter().flat_map(Page::finished::<Launch>);
        launches
            .map(|launch| (launch.pid.load(Acquire), path(&launch.program)))
            .filter(|&(pid, _)| pid != 0)
            .collect()
    }

    /// Fails if the ledger is damaged, or if the tracer could not record everything in it.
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

/// The ids in a ledger of the two labels that a program can give to a block or a resource. An id of
/// 0 means no label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LabelIds {
    pub owner: u32,
    pub operation: u32,
}

/// Reads a path that the tracer has written into a ledger.
pub fn path<const N: usize>(text: &Text<N>) -> PathBuf {
    OsString::from_vec(text.bytes().collect()).into()
}
