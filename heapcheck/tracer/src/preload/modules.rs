//! Numbers the modules whose code is on captured stacks, and describes each in the ledger.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use super::ledger_writer::LedgerWriter;
use super::loader::LoadedObject;
use crate::ledger::{Module, TraceFailure};

const MOST_MODULES: usize = u16::MAX as usize;

/// The modules in the ledger. A module's number is its index plus one.
pub struct ModuleTable {
    count: AtomicU32,
    entries: [ModuleEntry; MOST_MODULES],
}

struct ModuleEntry {
    /// The address of the loader's `link_map`, or 0 once the module is unloaded.
    link_map: AtomicUsize,
    /// The module's record in the ledger, or null while that is being written.
    record: AtomicPtr<Module>,
}

impl ModuleEntry {
    /// Returns whether this entry is for the same file at the same address.
    fn describes(&self, bias: u64, path: &[u8], build_id: &[u8]) -> bool {
        // SAFETY: the pointer is null or points into a page of the ledger, which stays mapped.
        let Some(record) = (unsafe { self.record.load(Acquire).as_ref() }) else { return false };
        record.bias.load(Relaxed) == bias
            && record.path.bytes().eq(path.iter().copied())
            && record.build_id.bytes().eq(build_id.iter().copied())
    }
}

impl ModuleTable {
    fn used_entries(&self) -> &[ModuleEntry] {
        &self.entries[..MOST_MODULES.min(self.count.load(Acquire) as usize)]
    }

    /// Returns the module's number, and adds the module if it is new. The number is 0 if the ledger
    /// has no room for it.
    pub fn number(&self, ledger: &LedgerWriter, object: &LoadedObject) -> u16 {
        let link_map = object.link_map_address();
        let known =
            self.used_entries().iter().position(|entry| entry.link_map.load(Acquire) == link_map);
        let register = || object.with_path(|path| self.register(ledger, object, path))?;
        match known.or_else(register) {
            Some(index) => index as u16 + 1,
            None => 0,
        }
    }

    /// Ties a module to an entry, and returns the entry's index.
    fn register(&self, ledger: &LedgerWriter, object: &LoadedObject, path: &[u8]) -> Option<usize> {
        let (bias, build_id) = (object.bias() as u64, object.build_id());
        // A plug-in that comes back to the same address keeps its number, and so its sites.
        let earlier =
            self.used_entries().iter().position(|entry| entry.describes(bias, path, build_id));
        let index = earlier.or_else(|| self.add(ledger, bias, path, build_id))?;
        self.entries[index].link_map.store(object.link_map_address(), Release);
        Some(index)
    }

    /// Adds an entry and its record in the ledger, and returns the entry's index.
    fn add(&self, ledger: &LedgerWriter, bias: u64, path: &[u8], build_id: &[u8]) -> Option<usize> {
        let index = self.count.fetch_add(1, AcqRel) as usize;
        let Some(entry) = self.entries.get(index) else {
            return ledger.fail(TraceFailure::Modules);
        };
        let (_, page) = ledger.new_page::<Module>(0, 0)?;
        let record = &page.records::<Module>()[0];
        record.number.store(index as u32 + 1, Relaxed);
        record.bias.store(bias, Relaxed);
        record.build_id.set(build_id);
        record.path.set(path);
        page.count.store(1, Release);
        entry.record.store(ptr::from_ref(record).cast_mut(), Release);
        Some(index)
    }

    /// Marks the module whose `link_map` is at `address`, if there is one, as unloaded, and counts
    /// that in `unloads`.
    ///
    /// This is called for each block that the loader frees. The loader frees a module's `link_map`
    /// after unmapping the module and before any other can take its place. It does so for glibc's
    /// own plug-ins too, which a hook on `dlclose` would miss.
    #[cold]
    #[inline(never)]
    pub fn forget_link_map(&self, address: usize, unloads: &AtomicU32) {
        for entry in self.used_entries() {
            if entry.link_map.load(Acquire) == address {
                entry.link_map.store(0, Release);
                unloads.fetch_add(1, AcqRel);
            }
        }
    }
}
