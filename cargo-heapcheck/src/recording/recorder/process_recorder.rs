//! Turns the events of one process into allocations, sums and snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use heapcheck_tracer::ledger::{EventKind, Reader};
use rustc_hash::FxHashMap;

use super::batch::Update;
use super::handle::RecordedCheck;
use super::live_blocks::{LiveBlock, LiveBlocks, MovingBlock};
use super::row_sink::RowSink;
use super::sums::ProcessSums;
use crate::model::error::MeasureError;
use crate::model::harness::Attribution;
use crate::model::units::SiteId;
use crate::observe::events::{self, Event};
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;
use crate::observe::resident::{self, Throttle};
use crate::observe::symbols::module_name;
use crate::observe::{classes, harness};
use crate::os::memory::Memory;
use crate::os::process::Identity;
use crate::recording::allocation::BlockState;
use crate::recording::schema::{END_SNAPSHOT, ProcessRow, SiteRowId, Time};
use crate::report::sentences::errors;

/// The most bytes of one block that `--record-contents` records.
const MAX_CONTENTS_BYTES: u64 = 64 << 10;

const RESIDENT_INTERVAL: Duration = Duration::from_millis(20);

/// The way in which a process image has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The process has exited or is no longer recorded. Its live blocks were never freed.
    Exit,
    /// The process has executed another program, which frees all its blocks.
    Exec,
}

/// The decision on what to do with the allocations of a site.
#[derive(Clone, Copy)]
enum SiteUse {
    Recorded(SiteRowId),
    /// The site belongs to the test harness or to the runtime around it.
    Ignored,
}

/// Records one process, from its `fork` or `exec` to its next `exec` or its end.
pub struct ProcessRecorder {
    pub check: Arc<RecordedCheck>,
    identity: Option<Identity>,
    row: ProcessRow,
    heap: Heap,
    /// This caches `sites_by_stack` under the numbers that the ledger gives to its sites.
    sites_by_number: Vec<Option<SiteUse>>,
    sites_by_stack: FxHashMap<SiteId, SiteUse>,
    live: LiveBlocks,
    sums: ProcessSums,
    /// The time of the latest event. No two events get the same, so a time tells what was live.
    time: Time,
    has_called_exit: bool,
    end_snapshot_id: u32,
    snapshot_names: BTreeSet<String>,
    last_snapshot_time: Time,
    /// Whether anything has changed since the sums were last sent to the file.
    is_dirty: bool,
    resident_looks: Throttle,
}

impl ProcessRecorder {
    pub fn new(check: Arc<RecordedCheck>, pid: u32, ledger: Ledger, sink: &mut RowSink) -> Self {
        let started = sink.settings.since_start(ledger.header().opened.load(Relaxed));
        let row = ProcessRow {
            id: sink.new_process_id(),
            check: check.name.clone(),
            name: module_name(&ledger.program()),
            pid,
            started,
            ended: None,
            exit: None,
            fault: None,
        };
        Self {
            check,
            identity: Identity::of(pid),
            row,
            heap: Heap::new(ledger, &sink.call_tree),
            sites_by_number: Vec::new(),
            sites_by_stack: FxHashMap::default(),
            live: LiveBlocks::default(),
            sums: ProcessSums::new(started),
            time: started,
            has_called_exit: false,
            end_snapshot_id: sink.new_snapshot_id(),
            snapshot_names: [END_SNAPSHOT.to_owned()].into(),
            last_snapshot_time: 0,
            is_dirty: true,
            resident_looks: Throttle::default(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.row.pid
    }

    pub fn has_ended(&self) -> bool {
        !self.identity.is_some_and(Identity::is_running)
    }

    /// Records the process's resident memory, if that is due. Looks get rarer as it gets older.
    pub fn sample_resident(&mut self, sink: &mut RowSink) {
        let age = Duration::from_nanos(sink.settings.now().saturating_sub(self.row.started));
        let (interval, pid) = (RESIDENT_INTERVAL.max(age / 1024), self.row.pid);
        let total = self.resident_looks.run(interval, || resident::total(pid));
        self.record_resident(total, sink.settings.now(), sink);
    }

    fn record_resident(&self, total: Option<u64>, time: Time, sink: &mut RowSink) {
        // A process that is ending has lost its mappings.
        if let Some(bytes) = total.filter(|&bytes| bytes > 0) {
            sink.push(Update::Resident { process: self.row.id, time, bytes });
        }
    }

    /// Records the events that are waiting, and returns their number.
    pub fn read_events(&mut self, sink: &mut RowSink) -> usize {
        self.read_ring(sink, false)
    }

    fn read_ring(&mut self, sink: &mut RowSink, has_ended: bool) -> usize {
        let mut events = std::mem::take(&mut sink.event_buffer);
        let next = events::peek(&self.heap.ledger, Reader::Recorder, has_ended, &mut events);
        // The process waits until these are released. Otherwise it can have the room back now.
        let is_awaited =
            |event: &Event| matches!(event.kind, EventKind::Snapshot | EventKind::Exiting);
        if !events.iter().any(is_awaited) {
            events::release(&self.heap.ledger, Reader::Recorder, next);
        }
        let count = events.len();
        if count > 0 && self.row.fault.is_none() {
            self.is_dirty = true;
            if let Err(error) = self.apply_events(&events, sink) {
                self.row.fault = Some(errors::explain(&error).reason);
                self.heap.ledger.decline_events(Reader::Recorder);
            }
        }
        events::release(&self.heap.ledger, Reader::Recorder, next);
        events.clear();
        sink.event_buffer = events;
        count
    }

    fn apply_events(&mut self, events: &[Event], sink: &mut RowSink) -> Result<(), MeasureError> {
        let now = sink.settings.now();
        self.heap.ledger.catch_up()?;
        for event in events {
            self.time = sink.settings.since_start(event.nanoseconds).min(now).max(self.time + 1);
            self.apply_event(event, sink)?;
        }
        Ok(())
    }

    #[inline]
    fn apply_event(&mut self, event: &Event, sink: &mut RowSink) -> Result<(), MeasureError> {
        let address = event.address % (1 << 48);
        match event.kind {
            EventKind::Acquired => {
                let site = self.site(event.site, sink)?;
                self.allocate(address, site, event, sink);
            }
            EventKind::Released => {
                if let Some(block) = self.live.by_address.remove(&address) {
                    self.free(address, &block, sink);
                }
            }
            EventKind::Moving => self.begin_move(address, event.thread, sink),
            EventKind::Opened | EventKind::Closed => {}
            EventKind::Snapshot => {
                // In this event, the address is the id of the label that has the snapshot's name.
                let (name, _) = self.heap.ledger.label(address as u32).unwrap_or_default();
                self.snapshot_at_current_time(&name, sink);
            }
            EventKind::Exiting => {
                self.has_called_exit = true;
                self.record_resident(resident::total(self.row.pid), self.time - 1, sink);
                self.inspect_blocks(self.end_snapshot_id, sink);
            }
        }
        Ok(())
    }

    #[inline]
    fn begin_move(&mut self, old_address: u64, thread: u32, sink: &mut RowSink) {
        let Some(block) = self.live.by_address.remove(&old_address) else { return };
        let moving = MovingBlock { old_address, block };
        if let Some(unfinished) = self.live.moving_by_thread.insert(thread, moving) {
            self.free(unfinished.old_address, &unfinished.block, sink);
        }
    }

    /// Records a new block, or the end of the `realloc` that the event's thread is in.
    #[inline]
    fn allocate(&mut self, address: u64, site: SiteUse, event: &Event, sink: &mut RowSink) {
        let moving = &mut self.live.moving_by_thread;
        // Most of the time nothing is moving, and then the thread need not be hashed.
        let moved = if moving.is_empty() { None } else { moving.remove(&event.thread) };
        let SiteUse::Recorded(site) = site else {
            if let Some(moved) = moved {
                self.free(moved.old_address, &moved.block, sink);
            }
            return;
        };
        let time = self.time;
        let size = event.size;
        let old_size = moved.as_ref().map_or(0, |moved| moved.block.size);
        self.live.bytes = self.live.bytes.wrapping_add(size).wrapping_sub(old_size);
        let interval = self.sums.set_live_bytes(time, self.live.bytes, moved.is_none());
        let block = match moved {
            None => LiveBlock::new(site, size, time, interval),
            Some(MovingBlock { old_address, mut block }) => {
                let keep_if_before =
                    time.saturating_sub(sink.threshold()).max(self.last_snapshot_time);
                let state = BlockState { since: time, until: time, site, address, size };
                block.reallocate(old_address, state, keep_if_before);
                block
            }
        };
        // A block that is still known at this address was freed in a way that the tracer missed.
        if let Some(replaced) = self.live.by_address.insert(address, block) {
            self.free(address, &replaced, sink);
        }
    }

    #[inline]
    fn free(&mut self, address: u64, block: &LiveBlock, sink: &mut RowSink) {
        self.live.bytes = self.live.bytes.wrapping_sub(block.size);
        self.sums.set_live_bytes(self.time, self.live.bytes, false);
        self.end_allocation(address, block, true, sink);
    }

    /// Adds an allocation to the sums, and gives it a row unless it was short.
    #[inline]
    fn end_allocation(
        &mut self,
        address: u64,
        block: &LiveBlock,
        is_freed: bool,
        sink: &mut RowSink,
    ) {
        let allocation = block.to_allocation(address, self.time, is_freed);
        let is_short = is_freed && allocation.lifespan < sink.threshold() && !allocation.has_id();
        self.sums.add_ended(&allocation, block.interval);
        sink.site_sums.add_ended(&allocation, is_short);
        if !is_short {
            sink.push_ended(allocation, block.earlier_states());
        }
    }

    /// Looks up the site that has this number in the ledger.
    #[inline]
    fn site(&mut self, number: u32, sink: &mut RowSink) -> Result<SiteUse, MeasureError> {
        match self.sites_by_number.get(number as usize) {
            Some(&Some(site)) => Ok(site),
            _ => self.resolve_site(number, sink),
        }
    }

    #[cold]
    fn resolve_site(&mut self, number: u32, sink: &mut RowSink) -> Result<SiteUse, MeasureError> {
        let stack = self.heap.site_of(number)?;
        let site = match self.sites_by_stack.get(&stack) {
            Some(&known) => known,
            None => self.add_site(stack, sink),
        };
        let index = number as usize;
        if index >= self.sites_by_number.len() {
            self.sites_by_number.resize(index + 1, None);
        }
        self.sites_by_number[index] = Some(site);
        Ok(site)
    }

    fn add_site(&mut self, stack: SiteId, sink: &mut RowSink) -> SiteUse {
        let attribution = self
            .check
            .harness
            .map(|harness| harness::attribute(harness, &self.heap.calls(stack), sink.symbols));
        let site = if matches!(attribution, Some(Attribution::Harness | Attribution::Runtime)) {
            SiteUse::Ignored
        } else {
            let id = sink.site_sums.new_site();
            sink.push(Update::NewSite { id, process: self.row.id, stack });
            SiteUse::Recorded(id)
        };
        self.sites_by_stack.insert(stack, site);
        site
    }

    /// Records the waiting events, takes a snapshot, and returns the name that it got.
    pub fn snapshot(&mut self, name: &str, sink: &mut RowSink) -> String {
        self.read_events(sink);
        self.time = sink.settings.now().max(self.time + 1);
        self.snapshot_at_current_time(name, sink)
    }

    fn snapshot_at_current_time(&mut self, name: &str, sink: &mut RowSink) -> String {
        let name = self.claim_snapshot_name(name);
        self.last_snapshot_time = self.time;
        self.is_dirty = true;
        for (address, block) in self.live.iter_mut() {
            let allocation = block.to_allocation(address, self.time, false);
            if !allocation.has_id() {
                let id = sink.push_live(allocation, block.earlier_states());
                block.set_id(id);
            }
        }
        let id = sink.new_snapshot_id();
        self.send_snapshot(id, &name, sink);
        self.inspect_blocks(id, sink);
        name
    }

    /// Returns the wanted name, with a number added if the process has used it before.
    fn claim_snapshot_name(&mut self, wanted: &str) -> String {
        let base = if wanted.trim().is_empty() { "snapshot" } else { wanted };
        let mut name = base.to_owned();
        let mut number = 1;
        while self.snapshot_names.contains(&name) {
            number += 1;
            name = format!("{base}-{number}");
        }
        self.snapshot_names.insert(name.clone());
        name
    }

    fn send_snapshot(&mut self, id: u32, name: &str, sink: &mut RowSink) {
        let sizes = self.live.count_by_size();
        sink.push(Update::Snapshot {
            id,
            name: name.to_owned(),
            process: self.row.id,
            time: self.time,
            sizes,
        });
    }

    /// Reads the process's memory for the C++ classes of its blocks and, if wanted, their contents.
    fn inspect_blocks(&mut self, snapshot: u32, sink: &mut RowSink) {
        let pid = self.pid();
        for (stack, class) in classes::of(pid, &mut self.heap, sink.symbols).unwrap_or_default() {
            if let Some(&SiteUse::Recorded(id)) = self.sites_by_stack.get(&stack) {
                sink.push(Update::SiteClass { id, stack, class });
            }
        }
        if !sink.settings.with_contents {
            return;
        }
        let Ok(memory) = Memory::open(pid) else { return };
        for (address, block) in self.live.iter_mut() {
            let mut bytes = vec![0; block.size.min(MAX_CONTENTS_BYTES) as usize];
            if memory.read(address, &mut bytes).is_ok() {
                sink.push_contents(snapshot, address, bytes);
            }
        }
    }

    /// Sends the sums if they have changed. Until the process ends, the snapshot `end` holds what
    /// was live at the latest call of this.
    pub fn send_changes(&mut self, sink: &mut RowSink) {
        if self.is_dirty {
            self.is_dirty = false;
            self.send_snapshot(self.end_snapshot_id, END_SNAPSHOT, sink);
            self.send_sums(sink);
        }
    }

    fn send_sums(&mut self, sink: &mut RowSink) {
        sink.push(Update::Process {
            row: self.row.clone(),
            changed_intervals: self.sums.take_changed_intervals(),
            lifespans: self.sums.lifespans.to_vec(),
        });
    }

    /// Records the last events, and ends the allocations that are still live.
    pub fn finish(mut self, sink: &mut RowSink, ending: Ending) {
        let noticed_at = sink.settings.now();
        self.read_ring(sink, true);
        self.heap.ledger.decline_events(Reader::Recorder);
        self.time += 1;
        if !self.has_called_exit {
            self.time = self.time.max(noticed_at);
        }
        self.row.ended = Some(self.time);
        self.row.exit = self.heap.ledger.exit();
        if self.row.fault.is_none()
            && let Err(error) = self.heap.ledger.validate()
        {
            self.row.fault = Some(errors::explain(&error).reason);
        }
        match ending {
            Ending::Exit => {
                self.send_snapshot(self.end_snapshot_id, END_SNAPSHOT, sink);
                self.end_live_allocations(ending, sink);
            }
            Ending::Exec => {
                self.end_live_allocations(ending, sink);
                self.send_snapshot(self.end_snapshot_id, END_SNAPSHOT, sink);
            }
        }
        self.send_sums(sink);
    }

    fn end_live_allocations(&mut self, ending: Ending, sink: &mut RowSink) {
        for (address, block) in std::mem::take(&mut self.live).iter_mut() {
            self.end_allocation(address, block, ending == Ending::Exec, sink);
        }
    }
}
