//! Turns one process's events into lives, sums and snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heapcheck_tracer::ledger::{EventKind, Reader};
use rustc_hash::FxHashMap;

use super::Subject;
use super::live::{Block, Live};
use super::outlet::{BATCH, Outlet};
use super::store::Row;
use super::sums::Sums;
use crate::model::error::MeasureError;
use crate::model::harness::Attribution;
use crate::model::units::SiteId;
use crate::observe::classes;
use crate::observe::events::{self, Event};
use crate::observe::harness::{self};
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;
use crate::observe::symbols::module_name;
use crate::os::memory::Memory;
use crate::os::process::Identity;
use crate::recording::END_SNAPSHOT;
use crate::recording::life::{SiteRow, State, Time};
use crate::recording::process::Process;
use crate::report::sentences::errors;

const MOST_CONTENTS: u64 = 64 << 10;

/// In place of a site's row, for the harness's.
const LEFT_OUT: SiteRow = SiteRow::MAX;

pub struct Follower {
    pub subject: Arc<Subject>,
    pub pid: u32,
    identity: Option<Identity>,
    row: Process,
    heap: Heap,
    /// By the ledger's own number, or 0.
    site_rows: Vec<SiteRow>,
    rows_by_stack: FxHashMap<SiteId, SiteRow>,
    live: Live,
    sums: Sums,
    /// That of the latest event. No two have the same, so a time tells exactly what was live.
    time: Time,
    has_exited: bool,
    end_snapshot: u32,
    snapshot_names: BTreeSet<String>,
    last_snapshot: Time,
    /// Whether the file lacks anything.
    has_changed: bool,
}

impl Follower {
    pub fn new(subject: Arc<Subject>, pid: u32, ledger: Ledger, outlet: &mut Outlet) -> Self {
        let started = outlet.settings.since_start(ledger.header().opened.load(Relaxed));
        let (check, name) = (subject.check.clone(), module_name(&ledger.program()));
        Self {
            subject,
            pid,
            identity: Identity::of(pid),
            row: Process {
                id: outlet.new_process(),
                check,
                name,
                pid,
                started,
                ended: None,
                exit: None,
                fault: None,
            },
            heap: Heap::new(ledger, &outlet.stacks),
            site_rows: Vec::new(),
            rows_by_stack: FxHashMap::default(),
            live: Live::default(),
            sums: Sums::new(started),
            time: started,
            has_exited: false,
            end_snapshot: outlet.new_snapshot(),
            snapshot_names: [END_SNAPSHOT.to_owned()].into(),
            last_snapshot: 0,
            has_changed: true,
        }
    }

    pub fn has_ended(&self) -> bool {
        !self.identity.is_some_and(Identity::is_running)
    }

    /// Takes in the events that are waiting, and tells how many there were.
    pub fn drain(&mut self, outlet: &mut Outlet) -> usize {
        self.take(outlet, false)
    }

    fn take(&mut self, outlet: &mut Outlet, has_ended: bool) -> usize {
        let mut events = std::mem::take(&mut outlet.events);
        let next = events::peek(&self.heap.ledger, Reader::Recorder, has_ended, &mut events);
        // The process waits for these to be dealt with. For others it can have the room back now.
        let is_awaited = |it: &Event| matches!(it.kind, EventKind::Snapshot | EventKind::Exiting);
        if !events.iter().any(is_awaited) {
            events::release(&self.heap.ledger, Reader::Recorder, next);
        }
        let count = events.len();
        if count > 0 && self.row.fault.is_none() {
            self.has_changed = true;
            let latest = outlet.settings.now();
            let entered = self
                .heap
                .ledger
                .catch_up()
                .and_then(|()| events.iter().try_for_each(|it| self.enter(it, latest, outlet)));
            if let Err(error) = entered {
                self.row.fault = Some(errors::explain(&error).reason);
                self.heap.ledger.decline_events(Reader::Recorder);
            }
        }
        events::release(&self.heap.ledger, Reader::Recorder, next);
        events.clear();
        outlet.events = events;
        count
    }

    #[inline]
    fn enter(
        &mut self,
        event: &Event,
        latest: Time,
        outlet: &mut Outlet,
    ) -> Result<(), MeasureError> {
        self.time = outlet.settings.since_start(event.nanoseconds).min(latest).max(self.time + 1);
        let address = event.address % (1 << 48);
        match event.kind {
            EventKind::Acquired => {
                let site = self.site(event.site, outlet)?;
                self.acquire(address, site, event, outlet);
            }
            EventKind::Released => {
                if let Some(block) = self.live.blocks.remove(&address) {
                    self.release(address, &block, outlet);
                }
            }
            EventKind::Moving => {
                let block = self.live.blocks.remove(&address);
                if let Some((address, unfinished)) =
                    block.and_then(|it| self.live.moving.insert(event.thread, (address, it)))
                {
                    self.release(address, &unfinished, outlet);
                }
            }
            EventKind::Snapshot => {
                let (name, _) = self.heap.ledger.label(address as u32).unwrap_or_default();
                self.snapshot_at_last_event(&name, outlet);
            }
            EventKind::Exiting => {
                self.has_exited = true;
                self.look_inside(self.end_snapshot, outlet);
            }
        }
        Ok(())
    }

    #[inline]
    fn acquire(&mut self, address: u64, site: SiteRow, event: &Event, outlet: &mut Outlet) {
        let (time, size) = (self.time, event.size);
        let moved =
            if self.live.moving.is_empty() { None } else { self.live.moving.remove(&event.thread) };
        if site == LEFT_OUT {
            return moved.iter().for_each(|(address, block)| self.release(*address, block, outlet));
        }
        self.live.bytes = self
            .live
            .bytes
            .wrapping_add(size)
            .wrapping_sub(moved.as_ref().map_or(0, |(_, block)| block.size));
        let step = self.sums.change(time, self.live.bytes, moved.is_none());
        let block = match moved {
            None => Block::new(site, size, time, step),
            Some((old, mut block)) => {
                let keep_if_before =
                    time.saturating_sub(outlet.threshold()).max(self.last_snapshot);
                block.reallocate(
                    old,
                    State { since: time, until: time, site, address, size },
                    keep_if_before,
                );
                block
            }
        };
        // It was freed in a way that the tracer does not see.
        if let Some(replaced) = self.live.blocks.insert(address, block) {
            self.release(address, &replaced, outlet);
        }
    }

    #[inline]
    fn release(&mut self, address: u64, block: &Block, outlet: &mut Outlet) {
        self.live.bytes = self.live.bytes.wrapping_sub(block.size);
        self.sums.change(self.time, self.live.bytes, false);
        self.close(address, block, true, outlet);
    }

    #[inline]
    fn close(&mut self, address: u64, block: &Block, is_freed: bool, outlet: &mut Outlet) {
        let life = block.life(address, self.time, is_freed);
        let is_short = is_freed && life.lifespan < outlet.threshold() && life.id == 0;
        self.sums.add(&life, block.step);
        outlet.sites.add(&life, is_short);
        if !is_short {
            outlet.write(life, block.earlier(), true);
        }
    }

    #[inline]
    fn site(&mut self, ledger_site: u32, outlet: &mut Outlet) -> Result<SiteRow, MeasureError> {
        match self.site_rows.get(ledger_site as usize) {
            Some(&row) if row != 0 => Ok(row),
            _ => self.new_site(ledger_site, outlet),
        }
    }

    #[cold]
    fn new_site(&mut self, ledger_site: u32, outlet: &mut Outlet) -> Result<SiteRow, MeasureError> {
        let stack = self.heap.site_of(ledger_site)?;
        let row = *self.rows_by_stack.entry(stack).or_insert_with(|| {
            let owner = self
                .subject
                .harness
                .map(|it| harness::attribute(it, &self.heap.calls(stack), outlet.symbols));
            if matches!(owner, Some(Attribution::Harness | Attribution::Runtime)) {
                return LEFT_OUT;
            }
            let row = outlet.sites.add_row();
            outlet.batch.rows.push(Row::Site { row, process: self.row.id, stack });
            row
        });
        self.site_rows.resize(self.site_rows.len().max(ledger_site as usize + 1), 0);
        self.site_rows[ledger_site as usize] = row;
        Ok(row)
    }

    /// Gives the name that it got.
    pub fn snapshot(&mut self, name: &str, outlet: &mut Outlet) -> String {
        self.time = outlet.settings.now().max(self.time + 1);
        self.snapshot_at_last_event(name, outlet)
    }

    fn snapshot_at_last_event(&mut self, name: &str, outlet: &mut Outlet) -> String {
        let base = if name.trim().is_empty() { "snapshot" } else { name };
        let names =
            [base.to_owned()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        let name =
            names.into_iter().find(|name| !self.snapshot_names.contains(name)).unwrap_or_default();
        self.snapshot_names.insert(name.clone());
        (self.last_snapshot, self.has_changed) = (self.time, true);
        for (address, block) in self.live.all() {
            let life = block.life(address, self.time, false);
            if life.id == 0 {
                let id = outlet.write(life, block.earlier(), false);
                block.set_id(id);
            }
        }
        let id = outlet.new_snapshot();
        self.write_snapshot(id, &name, outlet);
        self.look_inside(id, outlet);
        name
    }

    fn write_snapshot(&mut self, id: u32, name: &str, outlet: &mut Outlet) {
        let (name, sizes) = (name.to_owned(), self.live.sizes());
        outlet.batch.rows.push(Row::Snapshot {
            id,
            name,
            process: self.row.id,
            time: self.time,
            sizes,
        });
    }

    /// For C++ classes, and for the contents if those are wanted.
    fn look_inside(&mut self, snapshot: u32, outlet: &mut Outlet) {
        let classes = classes::of(self.pid, &mut self.heap, outlet.symbols).unwrap_or_default();
        let typed = classes.into_iter().filter_map(|(stack, name)| {
            Some(Row::Class(*self.rows_by_stack.get(&stack)?, stack, name))
        });
        outlet.batch.rows.extend(typed);
        let Some(memory) =
            outlet.settings.has_contents.then(|| Memory::open(self.pid).ok()).flatten()
        else {
            return;
        };
        for (address, block) in self.live.all() {
            let mut bytes = vec![0; block.size.min(MOST_CONTENTS) as usize];
            if memory.read(address, &mut bytes).is_ok() {
                outlet.batch.rows.push(Row::Contents { snapshot, address, bytes });
            }
            if outlet.batch.rows.len() >= BATCH / 16 {
                outlet.send();
            }
        }
    }

    /// Until the process ends, `end` is what was live at the latest update.
    pub fn update(&mut self, outlet: &mut Outlet) {
        if std::mem::take(&mut self.has_changed) {
            self.write_snapshot(self.end_snapshot, END_SNAPSHOT, outlet);
            self.write_sums(outlet);
        }
    }

    fn write_sums(&mut self, outlet: &mut Outlet) {
        let (steps, lifespans) = (self.sums.changed_steps(), self.sums.lifespans.to_vec());
        outlet.batch.rows.push(Row::Process(self.row.clone(), steps, lifespans));
    }

    pub fn finish(mut self, outlet: &mut Outlet, was_replaced: bool) {
        let noticed = outlet.settings.now();
        self.take(outlet, true);
        self.heap.ledger.decline_events(Reader::Recorder);
        self.time = (self.time + 1).max(if self.has_exited { 0 } else { noticed });
        (self.row.ended, self.row.exit) = (Some(self.time), self.heap.ledger.exit());
        self.row.fault = self.row.fault.take().or(self
            .heap
            .ledger
            .validate()
            .err()
            .map(|it| errors::explain(&it).reason));
        if !was_replaced {
            self.write_snapshot(self.end_snapshot, END_SNAPSHOT, outlet);
        }
        for (address, block) in std::mem::take(&mut self.live).all() {
            self.close(address, block, was_replaced, outlet);
        }
        if was_replaced {
            self.write_snapshot(self.end_snapshot, END_SNAPSHOT, outlet);
        }
        self.write_sums(outlet);
    }
}
