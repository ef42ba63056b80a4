//! What all followers share, and their way to the file.

use std::sync::mpsc::{Sender, SyncSender};

use super::draft::Settings;
use super::store::{Batch, Row};
use super::sums::Sites;
use crate::observe::events::Event;
use crate::observe::sites::CallTree;
use crate::observe::symbols::Symbols;
use crate::recording::life::{Life, State, Time};

/// How many lives are sent at once.
pub const BATCH: usize = 4096;

pub struct Outlet<'a> {
    pub settings: Settings,
    pub symbols: &'a Symbols,
    pub stacks: CallTree,
    calls_sent: usize,
    pub sites: Sites,
    /// The last rows that were given out.
    processes: u32,
    snapshots: u32,
    allocations: u64,
    pub batch: Batch,
    file: SyncSender<Batch>,
    pub events: Vec<Event>,
}

impl<'a> Outlet<'a> {
    pub fn new(settings: Settings, symbols: &'a Symbols, file: SyncSender<Batch>) -> Self {
        let (stacks, sites, batch, events) = Default::default();
        Self {
            settings,
            symbols,
            stacks,
            calls_sent: 0,
            sites,
            processes: 0,
            snapshots: 0,
            allocations: 0,
            batch,
            file,
            events,
        }
    }

    pub fn new_process(&mut self) -> u32 {
        self.processes += 1;
        self.processes
    }

    pub fn new_snapshot(&mut self) -> u32 {
        self.snapshots += 1;
        self.snapshots
    }

    #[inline]
    pub fn threshold(&self) -> Time {
        self.settings.threshold(self.allocations)
    }

    pub fn send(&mut self) {
        self.batch.calls = self.stacks.added_since(self.calls_sent);
        self.calls_sent += self.batch.calls.len();
        // If the file cannot be written, the programs must still be able to go on.
        let _ = self.file.send(std::mem::take(&mut self.batch));
    }

    /// `done` is told when all so far is in the file.
    pub fn commit(&mut self, done: Option<Sender<()>>) {
        let threshold = self.threshold();
        self.batch.rows.extend([Row::Sums(self.sites.changed()), Row::Commit(threshold, done)]);
        self.send();
    }

    /// Gives its row. One that `is_over` may replace the row of its life so far.
    #[inline]
    pub fn write(&mut self, mut life: Life, earlier: &[State], is_over: bool) -> u64 {
        if life.id == 0 {
            self.allocations += 1;
            life.id = self.allocations;
        }
        if is_over { &mut self.batch.lives } else { &mut self.batch.unfinished }.push(life);
        self.batch.states.extend(earlier.iter().map(|&state| (life.id, state)));
        if self.batch.lives.len() + self.batch.unfinished.len() >= BATCH {
            self.send();
        }
        life.id
    }
}
