//! Turns the events of one process into allocations, sums and snapshots.

use std::sync::Arc;

use heapcheck_tracer::ledger::{EventKind, Reader};

use super::batch::Update;
use super::handle::RecordedCheck;
use super::live_blocks::{LiveBlock, LiveBlocks, MovingBlock};
use super::peak::Peak;
use super::recorded::{Ending, Recorded, Recorder};
use super::row_sink::RowSink;
use super::sums::ProcessSums;
use crate::model::error::MeasureError;
use crate::model::units::Amount;
use crate::observe::events::{self, Event};
use crate::observe::ledger::Ledger;
use crate::observe::{classes, resident};
use crate::os::memory::Memory;
use crate::recording::allocation::BlockState;
use crate::recording::schema::{END_SNAPSHOT, SiteRowId, Time};

/// The most bytes of one block that `--record-contents` records.
const MAX_CONTENTS_BYTES: u64 = 64 << 10;

/// The most small blocks that get a row at one commit while they are live. Each such row is written
/// again when its block ends.
const MAX_EARLY_ROWS: usize = 10_000;
const SMALL_BLOCK: u64 = 16 << 10;

/// Records every allocation of one process.
pub struct ProcessRecorder {
    base: Recorded,
    /// This caches the rows of the sites under the numbers that the ledger gives them.
    sites_by_number: Vec<Option<Option<SiteRowId>>>,
    live: LiveBlocks,
    sums: ProcessSums,
    peak: Peak,
    /// The time of the latest event. No two events get the same, so a time tells what was live.
    time: Time,
    has_called_exit: bool,
    last_snapshot_time: Time,
    /// The time of the latest event when the sums were last sent to the file.
    last_sent_time: Time,
    /// Whether anything has changed since the sums were last sent to the file.
    is_dirty: bool,
}

impl ProcessRecorder {
    pub fn new(check: Arc<RecordedCheck>, pid: u32, ledger: Ledger, sink: &mut RowSink) -> Self {
        let mut base = Recorded::new(check, pid, ledger, sink);
        base.begin(sink);
        Self {
            sites_by_number: Vec::new(),
            live: LiveBlocks::default(),
            sums: ProcessSums::new(base.row.started),
            peak: Peak::default(),
            time: base.row.started,
            has_called_exit: false,
            last_snapshot_time: 0,
            last_sent_time: 0,
            is_dirty: true,
            base,
        }
    }

    fn read_ring(&mut self, sink: &mut RowSink, has_ended: bool) -> usize {
        let mut events = std::mem::take(&mut sink.event_buffer);
        let next = events::peek(&self.base.heap.ledger, Reader::Recorder, has_ended, &mut events);
        // The process waits until these are released. Otherwise it can have the room back now.
        let is_awaited =
            |event: &Event| matches!(event.kind, EventKind::Snapshot | EventKind::Exiting);
        if !events.iter().any(is_awaited) {
            events::release(&self.base.heap.ledger, Reader::Recorder, next);
        }
        let count = events.len();
        if count > 0 && self.base.row.fault.is_none() {
            self.is_dirty = true;
            if let Err(error) = self.apply_events(&events, sink) {
                self.base.fail(&error);
                self.base.heap.ledger.decline_events(Reader::Recorder);
            }
        }
        events::release(&self.base.heap.ledger, Reader::Recorder, next);
        events.clear();
        sink.event_buffer = events;
        count
    }

    fn apply_events(&mut self, events: &[Event], sink: &mut RowSink) -> Result<(), MeasureError> {
        let now = sink.settings.now();
        self.base.heap.ledger.catch_up()?;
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
                let (name, _) = self.base.heap.ledger.label(address as u32).unwrap_or_default();
                self.snapshot_at_current_time(&name, sink);
            }
            EventKind::Exiting => {
                self.has_called_exit = true;
                self.base.record_resident(resident::total(self.base.row.pid), self.time - 1, sink);
                self.inspect_blocks(self.base.end_snapshot_id, sink);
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
    fn allocate(
        &mut self,
        address: u64,
        site: Option<SiteRowId>,
        event: &Event,
        sink: &mut RowSink,
    ) {
        let moving = &mut self.live.moving_by_thread;
        // Most of the time nothing is moving, and then the thread need not be hashed.
        let moved = if moving.is_empty() { None } else { moving.remove(&event.thread) };
        let Some(site) = site else {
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
        if let Some(MovingBlock { block, .. }) = &moved {
            self.change_level(block.site, block.size, -1, sink);
        }
        self.change_level(site, size, 1, sink);
        self.peak.observe(self.live.bytes, time);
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
        self.change_level(block.site, block.size, -1, sink);
        self.end_allocation(address, block, true, sink);
    }

    #[inline]
    fn change_level(&self, site: SiteRowId, size: u64, blocks: i64, sink: &mut RowSink) {
        let by = Amount { bytes: (size % (1 << 48)) as i64 * blocks, blocks };
        sink.site_sums.level(site).change(by, self.peak);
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
    fn site(&mut self, number: u32, sink: &mut RowSink) -> Result<Option<SiteRowId>, MeasureError> {
        match self.sites_by_number.get(number as usize) {
            Some(&Some(site)) => Ok(site),
            _ => self.resolve_site(number, sink),
        }
    }

    #[cold]
    fn resolve_site(
        &mut self,
        number: u32,
        sink: &mut RowSink,
    ) -> Result<Option<SiteRowId>, MeasureError> {
        let site = self.base.site(number, sink)?;
        let index = number as usize;
        if index >= self.sites_by_number.len() {
            self.sites_by_number.resize(index + 1, None);
        }
        self.sites_by_number[index] = Some(site);
        Ok(site)
    }

    fn snapshot_at_current_time(&mut self, name: &str, sink: &mut RowSink) -> String {
        let name = self.base.claim_snapshot_name(name);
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

    fn send_snapshot(&mut self, id: u32, name: &str, sink: &mut RowSink) {
        let sizes = self.live.count_by_size();
        sink.push(Update::Snapshot {
            id,
            name: name.to_owned(),
            process: self.base.row.id,
            time: self.time,
            sizes,
        });
    }

    /// Reads the process's memory for the C++ classes of its blocks and, if wanted, their contents.
    fn inspect_blocks(&mut self, snapshot: u32, sink: &mut RowSink) {
        let pid = self.base.row.pid;
        for (stack, class) in
            classes::of(pid, &mut self.base.heap, sink.symbols).unwrap_or_default()
        {
            if let Some(&Some(id)) = self.base.sites.get(&stack) {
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

    /// Counts the live blocks as they stand, and gives rows to some of those that will get one.
    fn send_live_blocks(&mut self, sink: &mut RowSink) {
        for &site in self.base.sites.values().flatten() {
            sink.site_sums.clear_live(site);
        }
        let (now, threshold) = (sink.settings.now().max(self.time), sink.threshold());
        let mut room = MAX_EARLY_ROWS;
        for (address, block) in self.live.iter_mut() {
            let allocation = block.to_allocation(address, now, false);
            sink.site_sums.add_live(&allocation);
            let is_due = if allocation.has_id() {
                block.since > self.last_sent_time
            } else {
                allocation.lifespan >= threshold
            };
            if is_due && (room > 0 || block.size > SMALL_BLOCK) {
                room = room.saturating_sub(1);
                let id = sink.push_live(allocation, block.earlier_states());
                block.set_id(id);
            }
        }
    }

    fn send_sums(&mut self, sink: &mut RowSink) {
        self.send_live_blocks(sink);
        if self.peak.time > self.last_sent_time {
            let at_peak = |&site| (site, sink.site_sums.level(site).at(self.peak));
            let sites = self.base.sites.values().flatten().map(at_peak);
            let sites = sites.filter(|(_, live)| live.blocks > 0).collect();
            sink.push(Update::Peak { process: self.base.row.id, time: self.peak.time, sites });
        }
        self.last_sent_time = self.time;
        sink.push(Update::Process {
            row: self.base.row.clone(),
            changed_intervals: self.sums.take_changed_intervals(),
            lifespans: self.sums.lifespans.to_vec(),
        });
    }

    fn end_live_allocations(&mut self, ending: Ending, sink: &mut RowSink) {
        for (address, block) in std::mem::take(&mut self.live).iter_mut() {
            self.end_allocation(address, block, ending == Ending::Exec, sink);
        }
    }
}

impl Recorder for ProcessRecorder {
    fn base(&mut self) -> &mut Recorded {
        &mut self.base
    }

    fn read_events(&mut self, sink: &mut RowSink) -> usize {
        self.read_ring(sink, false)
    }

    fn snapshot(&mut self, name: &str, sink: &mut RowSink) -> String {
        self.read_events(sink);
        self.time = sink.settings.now().max(self.time + 1);
        self.snapshot_at_current_time(name, sink)
    }

    fn send_changes(&mut self, sink: &mut RowSink) {
        if self.is_dirty {
            self.is_dirty = false;
            self.send_snapshot(self.base.end_snapshot_id, END_SNAPSHOT, sink);
            self.send_sums(sink);
        }
    }

    /// Records the last events, and ends the allocations that are still live.
    fn finish(mut self: Box<Self>, sink: &mut RowSink, ending: Ending) {
        let noticed_at = sink.settings.now();
        self.read_ring(sink, true);
        self.base.heap.ledger.decline_events(Reader::Recorder);
        self.time += 1;
        if !self.has_called_exit {
            self.time = self.time.max(noticed_at);
        }
        self.base.row.ended = Some(self.time);
        self.base.row.exit = self.base.heap.ledger.exit();
        if self.base.row.fault.is_none()
            && let Err(error) = self.base.heap.ledger.validate()
        {
            self.base.fail(&error);
        }
        match ending {
            Ending::Exit => {
                self.send_snapshot(self.base.end_snapshot_id, END_SNAPSHOT, sink);
                self.end_live_allocations(ending, sink);
            }
            Ending::Exec => {
                self.end_live_allocations(ending, sink);
                self.send_snapshot(self.base.end_snapshot_id, END_SNAPSHOT, sink);
            }
        }
        self.send_sums(sink);
    }
}
