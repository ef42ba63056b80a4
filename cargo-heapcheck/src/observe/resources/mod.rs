//! Reads what a process holds other than blocks.
//!
//! The ledger has the stacks. For descriptors, threads and children `/proc` has the truth, and is
//! gone through whenever the two counts have moved apart.

#![forbid(unsafe_code)]

pub mod describe;
pub mod log;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::Page;
use heapcheck_tracer::ledger::resources::{
    CHILDREN, DETACHED, FDS, MAPPINGS, NAMED, ResourceRecord, THREADS,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::Heap;
use super::memory::Memory;
use crate::model::error::MeasureError;
use crate::model::resource_kinds::ResourceKinds;
use crate::model::units::SiteId;
use crate::os::process;

/// Where glibc keeps a thread's id in its descriptor. The kernel clears it when the thread ends.
const THREAD_ID: u64 = 0x2d0;

#[derive(Clone, Debug)]
pub struct HeldResource {
    pub kind: Arc<str>,
    pub site: SiteId,
    pub pid: u32,
    pub handle: u64,
    pub extent: u64,
    /// Ids of labels in its process's ledger.
    pub labels: [u32; 2],
    /// 0 if the tracer did not see it acquired.
    pub serial: u64,
    /// Whether it came after the first look.
    pub is_new: bool,
}

#[derive(Clone, Copy)]
struct Record {
    kind: u32,
    serial: u64,
    handle: u64,
    extent: u64,
    node: u32,
    labels: [u32; 2],
}

impl Record {
    fn of(holding: &ResourceRecord) -> Self {
        Self {
            serial: holding.serial.load(Acquire),
            kind: holding.kind.load(Relaxed),
            handle: holding.handle.load(Relaxed),
            extent: holding.extent.load(Relaxed),
            node: holding.node.load(Relaxed),
            labels: [holding.owner.load(Relaxed), holding.operation.load(Relaxed)],
        }
    }

    fn unseen(kind: u32, handle: u64) -> Self {
        Self { kind, serial: 0, handle, extent: 0, node: 0, labels: [0; 2] }
    }
}

/// Follows one process.
#[derive(Clone, Default)]
pub struct ResourceWatcher {
    looks: u32,
    last_of_first_look: u64,
    /// The serials of records whose resources are gone, and of threads that have ended.
    gone: FxHashSet<u64>,
    /// For descriptors, threads and children, those that the ledger does not have.
    unseen: [Vec<u64>; 3],
    names: FxHashMap<u32, Option<Arc<str>>>,
    /// The log's entries of the latest iteration.
    latest: std::ops::Range<u64>,
}

impl ResourceWatcher {
    /// All that it holds now, of the kinds that are on.
    pub fn look(
        &mut self,
        pid: u32,
        heap: &mut Heap,
        kinds: &ResourceKinds,
    ) -> Result<Vec<HeldResource>, MeasureError> {
        heap.ledger.catch_up()?;
        self.looks += 1;
        self.latest = self.latest.end..heap.ledger.log().map_or(0, |log| log.written.load(Acquire));
        let holdings = heap.ledger.pages().iter().flat_map(Page::finished::<ResourceRecord>);
        let mut records =
            Vec::from_iter(holdings.map(Record::of).filter(|record| record.serial != 0));
        let serials = FxHashSet::from_iter(records.iter().map(|record| record.serial));
        self.gone.retain(|serial| serials.contains(serial));
        if self.looks == 1 {
            self.last_of_first_look = serials.into_iter().max().unwrap_or(0);
        }
        self.reconcile(pid, &records);
        // A thread that has ended and was not joined still has its stack.
        records.retain(|it| {
            !self.gone.contains(&it.serial) || it.kind == THREADS && it.extent != DETACHED
        });
        for (kind, handles) in [FDS, THREADS, CHILDREN].into_iter().zip(&self.unseen) {
            records.extend(handles.iter().map(|&handle| Record::unseen(kind, handle)));
        }
        heap.ledger.catch_up()?;
        let mut held = Vec::with_capacity(records.len());
        for Record { kind, serial, handle, extent, node, labels } in records {
            if let Some(kind) = self.name(kind, heap, kinds) {
                let is_new = serial == 0 || serial > self.last_of_first_look;
                held.push(HeldResource {
                    kind,
                    site: heap.site_of_node(node)?,
                    pid,
                    handle,
                    extent,
                    labels,
                    serial,
                    is_new,
                });
            }
        }
        Ok(held)
    }

    fn name(&mut self, kind: u32, heap: &Heap, kinds: &ResourceKinds) -> Option<Arc<str>> {
        let name = || match kind & NAMED {
            0 => Some(Arc::clone(&kinds.entries.get(kind as usize)?.name)),
            _ => {
                Some(heap.ledger.label(kind & !NAMED).map_or("resources".into(), |it| it.0.into()))
            }
        };
        self.names.entry(kind).or_insert_with(|| name().filter(|name| kinds.is_on(name))).clone()
    }

    fn reconcile(&mut self, pid: u32, records: &[Record]) {
        let present = |gone: &FxHashSet<u64>, kind| {
            Vec::from_iter(
                records.iter().filter(|it| it.kind == kind && !gone.contains(&it.serial)),
            )
        };
        let is_thorough = self.looks.is_power_of_two();

        let open = present(&self.gone, FDS);
        if is_thorough || process::descriptor_count(pid) != Some(open.len() + self.unseen[0].len())
        {
            self.compare(0, &open, process::descriptors(pid), |record| Some(record.handle));
        }

        let (running, count) = (present(&self.gone, THREADS), process::thread_count(pid));
        if count != running.len() + self.unseen[1].len() + 1 || is_thorough && count > 1 {
            let others = process::threads(pid).filter(|&thread| thread != pid).map(u64::from);
            let memory = (count > 1).then(|| Memory::open(pid).ok()).flatten();
            let id = |record: &Record| {
                Some(memory.as_ref()?.word(record.handle.wrapping_add(THREAD_ID))? & 0xffff_ffff)
            };
            self.compare(1, &running, Some(others.collect()), id);
        }

        let started = present(&self.gone, CHILDREN);
        if is_thorough || !started.is_empty() || !self.unseen[2].is_empty() {
            let children = process::children(pid).into_iter().map(u64::from);
            self.compare(2, &started, Some(children.collect()), |record| Some(record.handle));
        }

        // A direct system call can have removed one.
        let mapped = present(&self.gone, MAPPINGS);
        if is_thorough
            && self.looks >= 8
            && mapped.iter().any(|it| it.serial > self.last_of_first_look)
            && let Ok(mappings) = Memory::open(pid).and_then(|memory| memory.mappings())
        {
            let is_there = |address| {
                mappings
                    .get(mappings.partition_point(|it| it.range.end <= address))
                    .is_some_and(|it| it.range.contains(&address))
            };
            self.gone.extend(mapped.iter().filter(|it| !is_there(it.handle)).map(|it| it.serial));
        }
    }

    /// Where `/proc` does not tell, the ledger stands.
    fn compare(
        &mut self,
        which: usize,
        records: &[&Record],
        actual: Option<BTreeSet<u64>>,
        id: impl Fn(&Record) -> Option<u64>,
    ) {
        let Some(mut actual) = actual else { return };
        let gone = records.iter().filter(|record| !id(record).is_some_and(|id| actual.remove(&id)));
        self.gone.extend(gone.map(|record| record.serial));
        self.unseen[which] = Vec::from_iter(actual);
    }
}
