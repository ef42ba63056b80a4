//! Numbers the rows of all processes, and sends them in batches to the thread that writes the file.

use std::sync::mpsc::{Sender, SyncSender};

use super::batch::{Batch, Update};
use super::settings::RecorderSettings;
use super::sums::SumsBySite;
use crate::judge::rules::Rules;
use crate::observe::events::Event;
use crate::observe::sites::CallTree;
use crate::observe::symbols::Symbols;
use crate::recording::allocation::{Allocation, BlockState};
use crate::recording::schema::Time;

const ALLOCATIONS_PER_BATCH: usize = 4096;

/// The number of updates at which a batch with the contents of blocks is sent, since those are large.
const CONTENTS_PER_BATCH: usize = 256;

/// The destination of all processes' rows, with the state that their recorders share.
pub struct RowSink<'a> {
    pub settings: RecorderSettings,
    pub symbols: &'a Symbols,
    pub rules: &'a Rules,
    pub call_tree: CallTree,
    calls_sent: usize,
    pub site_sums: SumsBySite,
    last_process_id: u32,
    last_snapshot_id: u32,
    last_allocation_id: u64,
    batch: Batch,
    to_writer: SyncSender<Batch>,
    /// An empty buffer that each process's recorder borrows to read events.
    pub event_buffer: Vec<Event>,
}

impl<'a> RowSink<'a> {
    pub fn new(
        settings: RecorderSettings,
        symbols: &'a Symbols,
        rules: &'a Rules,
        to_writer: SyncSender<Batch>,
    ) -> Self {
        Self {
            settings,
            symbols,
            rules,
            call_tree: CallTree::default(),
            calls_sent: 0,
            site_sums: SumsBySite::default(),
            last_process_id: 0,
            last_snapshot_id: 0,
            last_allocation_id: 0,
            batch: Batch::default(),
            to_writer,
            event_buffer: Vec::new(),
        }
    }

    pub fn new_process_id(&mut self) -> u32 {
        self.last_process_id += 1;
        self.last_process_id
    }

    pub fn process_count(&self) -> u32 {
        self.last_process_id
    }

    pub fn new_snapshot_id(&mut self) -> u32 {
        self.last_snapshot_id += 1;
        self.last_snapshot_id
    }

    /// Returns the lifespan from which an allocation now gets a row of its own.
    #[inline]
    pub fn threshold(&self) -> Time {
        self.settings.threshold(self.last_allocation_id)
    }

    pub fn push(&mut self, update: Update) {
        self.batch.updates.push(update);
    }

    pub fn push_contents(&mut self, snapshot: u32, address: u64, bytes: Vec<u8>) {
        self.push(Update::Contents { snapshot, address, bytes });
        if self.batch.updates.len() >= CONTENTS_PER_BATCH {
            self.flush();
        }
    }

    /// Adds the row of an allocation that is still live, and returns its id.
    pub fn push_live(&mut self, allocation: Allocation, earlier: &[BlockState]) -> u64 {
        let allocation = self.with_id(allocation);
        self.batch.still_live.push(allocation);
        self.push_states(allocation.id, earlier);
        allocation.id
    }

    /// Adds the row of an allocation that has ended. It replaces any row from when it was live.
    #[inline]
    pub fn push_ended(&mut self, allocation: Allocation, earlier: &[BlockState]) {
        let allocation = self.with_id(allocation);
        self.batch.ended.push(allocation);
        self.push_states(allocation.id, earlier);
    }

    #[inline]
    fn with_id(&mut self, mut allocation: Allocation) -> Allocation {
        if !allocation.has_id() {
            self.last_allocation_id += 1;
            allocation.id = self.last_allocation_id;
        }
        allocation
    }

    /// Adds the earlier states of an allocation, and sends the batch if it is then full.
    #[inline]
    fn push_states(&mut self, id: u64, earlier: &[BlockState]) {
        self.batch.earlier_states.extend(earlier.iter().map(|&state| (id, state)));
        if self.batch.ended.len() + self.batch.still_live.len() >= ALLOCATIONS_PER_BATCH {
            self.flush();
        }
    }

    /// Has the writer commit all rows so far. `done` is told when they are in the file.
    pub fn commit(&mut self, done: Option<Sender<()>>) {
        let changed_sums = self.site_sums.take_changed();
        self.push(Update::SiteSums(changed_sums));
        self.push(Update::Commit { threshold: self.threshold(), done });
        self.flush();
    }

    fn flush(&mut self) {
        self.batch.calls = self.call_tree.added_since(self.calls_sent);
        self.calls_sent += self.batch.calls.len();
        // If the file cannot be written, the programs must still be able to go on.
        let _ = self.to_writer.send(std::mem::take(&mut self.batch));
    }
}
