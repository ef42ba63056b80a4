//! Keeps the ledger's resources and its labels. These are far rarer than blocks, so one lock serves.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::arch::Caller;
use super::pages::{Cursor, Place};
use super::process::PROCESS;
use super::table::Table;
use super::thread::{self, State};
use super::{clock, kernel};
use crate::ledger::resources::{LOG_ENTRIES, Log, ResourceEvent, ResourceRecord};
use crate::ledger::{LOG_OFFSET, Label, TraceFailure};

/// All zeroes is valid.
pub struct Shared {
    is_locked: AtomicBool,
    book: UnsafeCell<Book>,
}

// SAFETY: the lock guards the book.
unsafe impl Sync for Shared {}

pub struct Book {
    is_prepared: bool,
    held: Table<&'static ResourceRecord>,
    /// A stack, by positions from 1.
    free: Table<&'static ResourceRecord>,
    free_count: u64,
    page: Cursor<ResourceRecord>,
    acquisitions: u64,
    /// Ids by the hashes of their texts.
    names: Table<u32>,
    label_page: Cursor<Label>,
}

/// Who does something, and from where.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    pub node: u32,
    pub owner: u32,
    pub operation: u32,
}

/// Does nothing in a signal handler that has interrupted the tracer, so it cannot wait for itself.
/// Signals wait meanwhile: a handler may jump out of `close`, and would leave the lock held.
pub fn with_book<T>(work: impl FnOnce(&mut Book, &mut State) -> T) -> Option<T> {
    PROCESS.header().filter(|_| PROCESS.pages.has_room())?;
    let _signals = kernel::SignalsHeld::new();
    thread::enter(|state| {
        let shared = &PROCESS.holdings;
        while shared.is_locked.swap(true, Acquire) {
            kernel::yield_now();
        }
        // SAFETY: this thread has the lock.
        let book = unsafe { &mut *shared.book.get() };
        let result = book.prepare().map(|()| work(book, state));
        shared.is_locked.store(false, Release);
        result.or_else(|| PROCESS.fall_short(TraceFailure::Memory))
    })?
}

/// The same, if the command wants resources.
pub fn enter<T>(caller: Caller, work: impl FnOnce(&mut Book, Origin) -> T) -> Option<T> {
    PROCESS.has_resources.load(Relaxed).then_some(())?;
    with_book(|book, state| {
        state.stack.capture(caller);
        let (owner, operation) = state.sites.labels();
        work(
            book,
            Origin { node: state.sites.add_nodes(&state.stack).unwrap_or(0), owner, operation },
        )
    })
}

fn key(kind: u32, handle: u64) -> u64 {
    (handle ^ u64::from(kind).wrapping_mul(0xa076_1d64_78bd_642f)).max(1)
}

fn fill(record: &ResourceRecord, kind: u32, [serial, handle, extent]: [u64; 3], origin: Origin) {
    record.kind.store(kind, Relaxed);
    record.handle.store(handle, Relaxed);
    record.extent.store(extent, Relaxed);
    record.node.store(origin.node, Relaxed);
    record.owner.store(origin.owner, Relaxed);
    record.operation.store(origin.operation, Relaxed);
    record.serial.store(serial, Release);
}

impl Book {
    fn prepare(&mut self) -> Option<()> {
        if !self.is_prepared {
            self.held.clear().and(self.free.clear()).and(self.names.clear())?;
            self.is_prepared = true;
        }
        Some(())
    }

    pub fn find(&self, kind: u32, handle: u64) -> Option<&'static ResourceRecord> {
        // SAFETY: the book is prepared before it is lent.
        unsafe { self.held.get(key(kind, handle)) }
    }

    /// Goes through all that is held.
    pub fn search(
        &self,
        kind: u32,
        is_wanted: impl Fn(&ResourceRecord) -> bool,
    ) -> Option<&'static ResourceRecord> {
        self.held.values().find(|held| held.kind.load(Relaxed) == kind && is_wanted(held))
    }

    /// A handle that is held already was released unseen, or is acquired again by an outer call.
    pub fn acquire(&mut self, kind: u32, handle: u64, extent: u64, origin: Origin) {
        self.acquisitions += 1;
        let numbers = [self.acquisitions, handle, extent];
        if let Some(record) = self.find(kind, handle).or_else(|| self.new_record(key(kind, handle)))
        {
            fill(record, kind, numbers, origin);
            log(ResourceEvent::Acquire, kind, numbers, origin);
        }
    }

    fn new_record(&mut self, key: u64) -> Option<&'static ResourceRecord> {
        let reused = (self.free_count > 0).then(|| self.free.remove(self.free_count)).flatten();
        self.free_count = self.free_count.saturating_sub(1);
        let record = reused.or_else(|| self.page.append(|| Some(0), |_, _| {}))?;
        self.held.insert(key, record).or_else(|| PROCESS.fall_short(TraceFailure::Memory))?;
        Some(record)
    }

    pub fn release(&mut self, record: &'static ResourceRecord, origin: Origin) {
        let (kind, handle) = (record.kind.load(Relaxed), record.handle.load(Relaxed));
        log(ResourceEvent::Release, kind, [record.serial.swap(0, Release), handle, 0], origin);
        if self.held.remove(key(kind, handle)).is_some()
            && self.free.insert(self.free_count + 1, record).is_some()
        {
            self.free_count += 1;
        }
    }

    pub fn release_handle(&mut self, kind: u32, handle: u64, origin: Origin) {
        self.find(kind, handle).inspect(|record| self.release(record, origin));
    }

    /// Gives its id, and the record.
    pub fn new_label(&mut self, text: &[u8]) -> Option<(u32, &'static Label)> {
        let mut id = 0;
        let write = |label: &Label, place: Place| {
            label.text.set(text);
            id = place.id::<Label>();
        };
        self.label_page.append(|| Some(0), write).map(|label| (id, label))
    }

    /// The same id for the same text, or 0 for none.
    pub fn name(&mut self, text: &[u8]) -> u32 {
        let hash = text.iter().fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        }) | 1;
        // SAFETY: the book is prepared before it is lent.
        let known = unsafe { self.names.get(hash) }.or(text.is_empty().then_some(0));
        known
            .or_else(|| {
                let (id, _) = self.new_label(text)?;
                self.names.insert(hash, id).map(|()| id)
            })
            .unwrap_or(0)
    }
}

/// The caller has the book.
pub fn log(event: ResourceEvent, kind: u32, numbers: [u64; 3], origin: Origin) {
    let Some(header) = PROCESS.header() else { return };
    // SAFETY: the log is mapped with the header, and there is a book only if the file has it.
    let log = unsafe { &*((&raw const *header as usize + LOG_OFFSET) as *const Log) };
    let written = log.written.load(Relaxed);
    let entry = &log.entries[written as usize % LOG_ENTRIES];
    entry.nanoseconds.store(clock::now(), Relaxed);
    entry.event.store(event as u32, Relaxed);
    fill(&entry.record, kind, numbers, origin);
    log.written.store(written.wrapping_add(1), Release);
}
