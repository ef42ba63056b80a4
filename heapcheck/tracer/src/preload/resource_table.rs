//! Keeps the ledger's resources and labels. They are far rarer than blocks, so one lock serves.

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::hash_table::HashTable;
use super::ledger_writer::{Appender, LedgerWriter};
use super::{clock, kernel};
use crate::ledger::resources::{LOG_ENTRIES, Log, ResourceEvent, ResourceRecord};
use crate::ledger::{EventKind, LOG_OFFSET, Label, TraceFailure};

/// The ids of the labels of an owner and an operation. An id of 0 means none.
#[derive(Clone, Copy, Default)]
pub struct Labels {
    pub owner: u32,
    pub operation: u32,
}

impl Labels {
    /// Packs both ids into one word.
    pub fn to_bits(self) -> u64 {
        u64::from(self.owner) << 32 | u64::from(self.operation)
    }

    /// Undoes [`Labels::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self { owner: (bits >> 32) as u32, operation: bits as u32 }
    }
}

/// The stack and the labels that an acquisition or a release is attributed to.
#[derive(Clone, Copy, Default)]
pub struct Attribution {
    /// The id of the stack's innermost frame, or 0.
    pub node: u32,
    pub labels: Labels,
}

impl Attribution {
    /// Returns what a held resource's acquisition is attributed to.
    pub fn of(record: &ResourceRecord) -> Self {
        let labels =
            Labels { owner: record.owner.load(Relaxed), operation: record.operation.load(Relaxed) };
        Self { node: record.node.load(Relaxed), labels }
    }
}

/// The values of a [`ResourceRecord`], before they are written to the ledger.
#[derive(Clone, Copy, Default)]
struct Resource {
    kind: u32,
    serial: u64,
    handle: u64,
    extent: u64,
    attribution: Attribution,
}

impl Resource {
    /// Writes the serial last, because that marks the record as in use.
    fn write_to(self, record: &ResourceRecord) {
        record.kind.store(self.kind, Relaxed);
        record.handle.store(self.handle, Relaxed);
        record.extent.store(self.extent, Relaxed);
        record.node.store(self.attribution.node, Relaxed);
        record.owner.store(self.attribution.labels.owner, Relaxed);
        record.operation.store(self.attribution.labels.operation, Relaxed);
        record.serial.store(self.serial, Release);
    }
}

/// The process's index of resources, behind a spin lock. All zeroes is unlocked and empty.
pub struct SharedResources {
    is_locked: AtomicBool,
    index: UnsafeCell<ResourceIndex>,
}

// SAFETY: only the thread that holds the lock uses the index.
unsafe impl Sync for SharedResources {}

impl SharedResources {
    /// Runs `work` while holding the lock. Returns `None` if there is no memory for the index.
    ///
    /// # Safety
    /// `ledger` must be the same in every call, and [`LedgerWriter::has_room`] must hold for it.
    pub unsafe fn lock<T>(
        &self,
        ledger: &LedgerWriter,
        announce: Announce,
        work: impl FnOnce(&mut ResourceTable) -> T,
    ) -> Option<T> {
        while self.is_locked.swap(true, Acquire) {
            kernel::yield_now();
        }
        // SAFETY: this thread holds the lock.
        let index = unsafe { &mut *self.index.get() };
        let result = index.prepare().map(|()| work(&mut ResourceTable { ledger, index, announce }));
        self.is_locked.store(false, Release);
        result.or_else(|| ledger.fail(TraceFailure::Memory))
    }
}

/// The tracer's private means of finding the ledger's resources and labels.
struct ResourceIndex {
    is_prepared: bool,
    /// The records in use, by [`key`].
    held: HashTable<&'static ResourceRecord, u128>,
    /// A stack of the records that can be reused, by their positions from 1.
    free: HashTable<&'static ResourceRecord>,
    free_count: u64,
    records: Appender<ResourceRecord>,
    acquisitions: u64,
    /// The ids of interned labels, by the hashes of their texts.
    label_ids: HashTable<u32>,
    labels: Appender<Label>,
}

impl ResourceIndex {
    /// Maps the hash tables, unless that has been done.
    fn prepare(&mut self) -> Option<()> {
        if !self.is_prepared {
            self.held.clear()?;
            self.free.clear()?;
            self.label_ids.clear()?;
            self.is_prepared = true;
        }
        Some(())
    }

    fn pop_free(&mut self) -> Option<&'static ResourceRecord> {
        if self.free_count == 0 {
            return None;
        }
        let record = self.free.remove(self.free_count);
        self.free_count -= 1;
        record
    }

    /// Keeps a record for reuse, if there is memory for that.
    fn push_free(&mut self, record: &'static ResourceRecord) {
        if self.free.insert(self.free_count + 1, record).is_some() {
            self.free_count += 1;
        }
    }
}

/// The process's resources and labels, for the thread that holds their lock.
pub struct ResourceTable<'a> {
    ledger: &'a LedgerWriter,
    index: &'a mut ResourceIndex,
    announce: Announce,
}

/// A function that is told of each resource that comes or goes.
type Announce = fn(EventKind, &ResourceRecord);

impl ResourceTable<'_> {
    /// Returns the held resource with this handle.
    pub fn get(&self, kind: u32, handle: u64) -> Option<&'static ResourceRecord> {
        // SAFETY: `lock` prepares the index before it makes a table.
        unsafe { self.index.held.get(key(kind, handle)) }
    }

    /// Returns any held resource for which `is_wanted` holds. This goes through the whole table.
    pub fn find(
        &self,
        kind: u32,
        is_wanted: impl Fn(&ResourceRecord) -> bool,
    ) -> Option<&'static ResourceRecord> {
        self.index.held.values().find(|held| held.kind.load(Relaxed) == kind && is_wanted(held))
    }

    /// Marks a resource as held. If its handle is held already, the record is replaced: the handle
    /// was released without a hook, or an outer call acquires it again.
    pub fn acquire(&mut self, kind: u32, handle: u64, extent: u64, attribution: Attribution) {
        self.index.acquisitions += 1;
        let resource =
            Resource { kind, serial: self.index.acquisitions, handle, extent, attribution };
        let replaced = self.get(kind, handle);
        if let Some(record) = replaced {
            (self.announce)(EventKind::Closed, record);
        }
        if let Some(record) = replaced.or_else(|| self.new_record(key(kind, handle))) {
            resource.write_to(record);
            (self.announce)(EventKind::Opened, record);
            self.log(ResourceEvent::Acquire, resource);
        }
    }

    fn new_record(&mut self, key: u128) -> Option<&'static ResourceRecord> {
        let record = match self.index.pop_free() {
            Some(record) => record,
            None => self.index.records.append(self.ledger, |_, _| {})?,
        };
        self.index.held.insert(key, record).or_else(|| self.ledger.fail(TraceFailure::Memory))?;
        Some(record)
    }

    /// Marks a held resource as released, and frees its record.
    pub fn release(&mut self, record: &'static ResourceRecord, attribution: Attribution) {
        let (kind, handle) = (record.kind.load(Relaxed), record.handle.load(Relaxed));
        let serial = record.serial.swap(0, Release);
        (self.announce)(EventKind::Closed, record);
        self.log(ResourceEvent::Release, Resource { kind, serial, handle, extent: 0, attribution });
        if self.index.held.remove(key(kind, handle)).is_some() {
            self.index.push_free(record);
        }
    }

    /// Releases the resource with this handle, if it is held.
    pub fn release_handle(&mut self, kind: u32, handle: u64, attribution: Attribution) {
        if let Some(record) = self.get(kind, handle) {
            self.release(record, attribution);
        }
    }

    /// Adds a label, and returns its id.
    pub fn new_label(&mut self, text: &[u8]) -> Option<u32> {
        let mut id = 0;
        self.index.labels.append(self.ledger, |label, position| {
            label.text.set(text);
            id = position.id::<Label>();
        })?;
        Some(id)
    }

    /// Returns the id of a label with this text, which is the same for the same text. The id is 0
    /// if the text is empty or the ledger has no room.
    pub fn intern_label(&mut self, text: &[u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        let hash = hash_text(text);
        // SAFETY: `lock` prepares the index before it makes a table.
        if let Some(id) = unsafe { self.index.label_ids.get(hash) } {
            return id;
        }
        match self.new_label(text) {
            Some(id) if self.index.label_ids.insert(hash, id).is_some() => id,
            _ => 0,
        }
    }

    /// Logs that an owner has come or gone.
    pub fn log_owner(&mut self, event: ResourceEvent, owner: u32) {
        let attribution = Attribution { node: 0, labels: Labels { owner, operation: 0 } };
        self.log(event, Resource { attribution, ..Resource::default() });
    }

    fn log(&mut self, event: ResourceEvent, resource: Resource) {
        let Some(header) = self.ledger.header() else { return };
        let address = ptr::from_ref(header) as usize + LOG_OFFSET;
        // SAFETY: the log is mapped with the header, and the caller of `lock` guarantees that the
        // file reaches beyond it.
        let log = unsafe { &*(address as *const Log) };
        let written = log.written.load(Relaxed);
        let entry = &log.entries[written as usize % LOG_ENTRIES];
        entry.nanoseconds.store(clock::now(), Relaxed);
        entry.event.store(event as u32, Relaxed);
        resource.write_to(&entry.record);
        log.written.store(written.wrapping_add(1), Release);
    }
}

/// Returns a resource's key in the hash table, which is never 0 and is no other resource's.
fn key(kind: u32, handle: u64) -> u128 {
    (u128::from(kind) + 1) << 64 | u128::from(handle)
}

/// Returns the FNV-1a hash of `text`, with its lowest bit set so that it is never 0.
fn hash_text(text: &[u8]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for &byte in text {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    hash | 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::resources::{FDS, NAMED, THREADS};
    use crate::preload::hash_table::Key;

    #[test]
    fn no_two_resources_share_an_entry() {
        // SAFETY: all zeroes is an empty table.
        let mut table: HashTable<(u32, u64), u128> = unsafe { core::mem::zeroed() };
        table.clear().unwrap();
        // With the last handle, a descriptor's key folds to the same word as that of thread 0.
        let handles = [0, 1, u64::MAX, key(THREADS, 0).fold() ^ key(FDS, 0).fold()];
        let resources =
            [FDS, THREADS, NAMED, u32::MAX].map(|kind| handles.map(|handle| (kind, handle)));
        for &(kind, handle) in resources.as_flattened() {
            table.insert(key(kind, handle), (kind, handle)).unwrap();
        }
        for &(kind, handle) in resources.as_flattened() {
            assert_eq!(table.remove(key(kind, handle)), Some((kind, handle)));
        }
    }
}
