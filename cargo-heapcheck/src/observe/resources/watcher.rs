//! Follows the resources of one process from iteration to iteration.
//!
//! The ledger has the stack that acquired each resource, but the tracer can miss an acquisition or
//! a release. So the kernel's lists are compared with the ledger whenever their counts differ, and
//! also at the first look, the second, the fourth and so on.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use heapcheck_tracer::ledger::Page;
use heapcheck_tracer::ledger::resources::{
    CHILDREN, DETACHED, FDS, MAPPINGS, NAMED, ResourceRecord, THREADS,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{ResourceEntry, thread_id};
use super::held::HeldResource;
use crate::model::error::MeasureError;
use crate::model::resource_kinds::ResourceKinds;
use crate::observe::heap::Heap;
use crate::os::memory::Memory;
use crate::os::process;

/// The first look at which mappings are compared with the kernel's list.
const FIRST_LOOK_AT_MAPPINGS: u32 = 8;

/// What is known of one process's resources from earlier looks.
#[derive(Clone, Default)]
pub struct ResourceWatcher {
    /// How often [`ResourceWatcher::look`] has been called.
    looks: u32,
    /// The highest serial that the ledger had at the first look.
    last_initial_serial: u64,
    /// The serials of records whose resources are gone, and of threads that have ended.
    gone: FxHashSet<u64>,
    untraced: Untraced,
    /// The name of each kind by its number in the ledger, or `None` for a kind that is off.
    kind_names: FxHashMap<u32, Option<Arc<str>>>,
    /// The numbers of the log's entries between the last two looks.
    pub(super) latest_log_entries: Range<u64>,
}

/// The kernel's ids of the resources that it lists, and that the ledger does not have.
#[derive(Clone, Default)]
struct Untraced {
    descriptors: Vec<u64>,
    threads: Vec<u64>,
    children: Vec<u64>,
}

impl Untraced {
    fn entries(&self) -> impl Iterator<Item = ResourceEntry> {
        let kinds =
            [(FDS, &self.descriptors), (THREADS, &self.threads), (CHILDREN, &self.children)];
        kinds
            .into_iter()
            .flat_map(|(kind, ids)| ids.iter().map(move |&id| ResourceEntry::untraced(kind, id)))
    }
}

impl ResourceWatcher {
    /// Lists all that the process holds now, of the kinds that are on.
    pub fn look(
        &mut self,
        pid: u32,
        heap: &mut Heap,
        kinds: &ResourceKinds,
    ) -> Result<Vec<HeldResource>, MeasureError> {
        heap.ledger.catch_up()?;
        self.looks += 1;
        let logged = heap.ledger.log().map_or(0, |log| log.written.load(Acquire));
        self.latest_log_entries = self.latest_log_entries.end..logged;
        let entries = self.current_entries(pid, heap.ledger.pages());
        // A running process may have added the stacks of those entries meanwhile.
        heap.ledger.catch_up()?;
        let mut held = Vec::with_capacity(entries.len());
        for ResourceEntry { kind, serial, handle, extent, node, labels } in entries {
            let Some(kind) = self.kind_name(kind, heap, kinds) else { continue };
            held.push(HeldResource {
                kind,
                site: heap.site_of_node(node)?,
                pid,
                handle,
                extent,
                labels,
                serial,
                is_new: serial == 0 || serial > self.last_initial_serial,
            });
        }
        Ok(held)
    }

    /// Reads the ledger's records, and corrects them by what the kernel says.
    fn current_entries(&mut self, pid: u32, pages: &[Page]) -> Vec<ResourceEntry> {
        let records = pages.iter().flat_map(Page::finished::<ResourceRecord>);
        let mut entries =
            Vec::from_iter(records.map(ResourceEntry::of).filter(|entry| entry.serial != 0));
        let serials = FxHashSet::from_iter(entries.iter().map(|entry| entry.serial));
        self.gone.retain(|serial| serials.contains(serial));
        if self.looks == 1 {
            self.last_initial_serial = serials.into_iter().max().unwrap_or(0);
        }
        self.reconcile_descriptors(pid, &entries);
        self.reconcile_threads(pid, &entries);
        self.reconcile_children(pid, &entries);
        self.reconcile_mappings(pid, &entries);
        // A thread that has ended and was not joined still has its stack.
        let is_joinable = |entry: &ResourceEntry| entry.kind == THREADS && entry.extent != DETACHED;
        entries.retain(|entry| !self.gone.contains(&entry.serial) || is_joinable(entry));
        entries.extend(self.untraced.entries());
        entries
    }

    /// Returns the name of a kind, or `None` if that kind is off.
    pub(super) fn kind_name(
        &mut self,
        kind: u32,
        heap: &Heap,
        kinds: &ResourceKinds,
    ) -> Option<Arc<str>> {
        let look_up = || {
            let name = if kind & NAMED == 0 {
                Arc::clone(&kinds.entries.get(kind as usize)?.name)
            } else {
                heap.ledger.label(kind & !NAMED).map_or("resources".into(), |(text, _)| text.into())
            };
            kinds.is_on(&name).then_some(name)
        };
        self.kind_names.entry(kind).or_insert_with(look_up).clone()
    }

    /// Whether this look compares the lists even if their counts agree.
    fn is_thorough(&self) -> bool {
        self.looks.is_power_of_two()
    }

    /// Picks the entries of one kind that are not known to be gone.
    fn present<'a>(&self, entries: &'a [ResourceEntry], kind: u32) -> Vec<&'a ResourceEntry> {
        entries
            .iter()
            .filter(|entry| entry.kind == kind && !self.gone.contains(&entry.serial))
            .collect()
    }

    fn reconcile_descriptors(&mut self, pid: u32, entries: &[ResourceEntry]) {
        let open = self.present(entries, FDS);
        let expected = open.len() + self.untraced.descriptors.len();
        if !self.is_thorough() && process::descriptor_count(pid) == Some(expected) {
            return;
        }
        // Where the kernel does not tell, the ledger is believed.
        if let Some(actual) = process::descriptors(pid) {
            self.untraced.descriptors = self.compare(&open, actual, |entry| Some(entry.handle));
        }
    }

    fn reconcile_threads(&mut self, pid: u32, entries: &[ResourceEntry]) {
        let running = self.present(entries, THREADS);
        // The main thread is no resource.
        let expected = running.len() + self.untraced.threads.len() + 1;
        let count = process::thread_count(pid);
        let has_other_threads = count > 1;
        if count != expected || (self.is_thorough() && has_other_threads) {
            let memory = if has_other_threads { Memory::open(pid).ok() } else { None };
            let actual = process::threads(pid).filter(|&thread| thread != pid).map(u64::from);
            let id =
                |entry: &ResourceEntry| thread_id(memory.as_ref()?, entry.handle).map(u64::from);
            self.untraced.threads = self.compare(&running, actual.collect(), id);
        }
    }

    fn reconcile_children(&mut self, pid: u32, entries: &[ResourceEntry]) {
        let started = self.present(entries, CHILDREN);
        if self.is_thorough() || !started.is_empty() || !self.untraced.children.is_empty() {
            let actual = process::children(pid).into_iter().map(u64::from).collect();
            self.untraced.children = self.compare(&started, actual, |entry| Some(entry.handle));
        }
    }

    /// Notes the mappings that a direct system call has removed.
    fn reconcile_mappings(&mut self, pid: u32, entries: &[ResourceEntry]) {
        if !self.is_thorough() || self.looks < FIRST_LOOK_AT_MAPPINGS {
            return;
        }
        let mapped = self.present(entries, MAPPINGS);
        if mapped.iter().all(|entry| entry.serial <= self.last_initial_serial) {
            return;
        }
        let Ok(actual) = Memory::open(pid).and_then(|memory| memory.layout()) else { return };
        for entry in mapped {
            let index = actual.partition_point(|mapping| mapping.range.end <= entry.handle);
            if !actual.get(index).is_some_and(|mapping| mapping.range.contains(&entry.handle)) {
                self.gone.insert(entry.serial);
            }
        }
    }

    /// Marks the entries whose id the kernel does not list as gone, and returns the ids that it
    /// lists and that no entry has.
    fn compare(
        &mut self,
        entries: &[&ResourceEntry],
        mut actual: BTreeSet<u64>,
        id_of: impl Fn(&ResourceEntry) -> Option<u64>,
    ) -> Vec<u64> {
        for entry in entries {
            let is_listed = id_of(entry).is_some_and(|id| actual.remove(&id));
            if !is_listed {
                self.gone.insert(entry.serial);
            }
        }
        Vec::from_iter(actual)
    }
}
