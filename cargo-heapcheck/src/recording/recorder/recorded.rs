//! What is recorded of any process, whether its events are followed or it is only looked at.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::batch::Update;
use super::handle::RecordedCheck;
use super::row_sink::RowSink;
use crate::judge::holders;
use crate::model::error::MeasureError;
use crate::model::harness::Attribution;
use crate::model::reach::Holding;
use crate::model::stack::Stack;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;
use crate::observe::harness;
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;
use crate::observe::resident::{self, Throttle};
use crate::observe::scan::{self, Depth};
use crate::observe::sites::Call;
use crate::observe::symbols::{Symbols, module_name};
use crate::os::process::Identity;
use crate::recording::schema::{END_SNAPSHOT, ProcessRow, SiteRowId, Time};
use crate::report::sentences::errors;

const RESIDENT_INTERVAL: Duration = Duration::from_millis(20);

/// The way in which a process image has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The process has exited or is no longer recorded. Its live blocks were never freed.
    Exit,
    /// The process has executed another program, which frees all its blocks.
    Exec,
}

/// Records one process, from its `fork` or `exec` to its next `exec` or its end.
pub trait Recorder {
    fn base(&mut self) -> &mut Recorded;

    /// Records the events that are waiting, and returns their number.
    fn read_events(&mut self, sink: &mut RowSink) -> usize;

    /// Takes a snapshot of the process as it is now, and returns the name that it got.
    fn snapshot(&mut self, name: &str, sink: &mut RowSink) -> String;

    /// Sends the sums if they have changed. Until the process ends, the snapshot `end` holds what
    /// was live at the latest call of this.
    fn send_changes(&mut self, sink: &mut RowSink);

    fn finish(self: Box<Self>, sink: &mut RowSink, ending: Ending);
}

pub struct Recorded {
    pub check: Arc<RecordedCheck>,
    identity: Option<Identity>,
    /// Its id is 0 until [`Self::begin`].
    pub row: ProcessRow,
    pub heap: Heap,
    /// The row of each stack, or `None` for one of the test harness or the runtime around it.
    pub sites: FxHashMap<SiteId, Option<SiteRowId>>,
    pub end_snapshot_id: u32,
    snapshot_names: BTreeSet<String>,
    resident_looks: Throttle,
}

struct StacksOf<'a>(&'a Heap, &'a Symbols);

impl Stacks for StacksOf<'_> {
    fn stack(&self, site: SiteId) -> Stack {
        self.1.stack(&self.0.calls(site))
    }
}

impl Recorded {
    pub fn new(check: Arc<RecordedCheck>, pid: u32, ledger: Ledger, sink: &RowSink) -> Self {
        let row = ProcessRow {
            id: 0,
            check: check.name.clone(),
            name: module_name(&ledger.program()),
            pid,
            started: sink.settings.since_start(ledger.header().opened.load(Relaxed)),
            ended: None,
            exit: None,
            fault: None,
        };
        Self {
            check,
            identity: Identity::of(pid),
            row,
            heap: Heap::new(ledger, &sink.call_tree),
            sites: FxHashMap::default(),
            end_snapshot_id: 0,
            snapshot_names: [END_SNAPSHOT.to_owned()].into(),
            resident_looks: Throttle::default(),
        }
    }

    /// Gives the process its ids in the file.
    pub fn begin(&mut self, sink: &mut RowSink) {
        (self.row.id, self.end_snapshot_id) = (sink.new_process_id(), sink.new_snapshot_id());
    }

    pub fn is_begun(&self) -> bool {
        self.row.id != 0
    }

    pub fn has_ended(&self) -> bool {
        !self.identity.is_some_and(Identity::is_running)
    }

    /// Notes why its record stops early.
    pub fn fail(&mut self, error: &MeasureError) {
        self.row.fault.get_or_insert_with(|| errors::explain(error).reason);
    }

    /// Records the process's resident memory, if that is due. Looks get rarer as it gets older.
    pub fn sample_resident(&mut self, sink: &mut RowSink) {
        let age = Duration::from_nanos(sink.settings.now().saturating_sub(self.row.started));
        let (interval, pid) = (RESIDENT_INTERVAL.max(age / 1024), self.row.pid);
        if self.is_begun() {
            let total = self.resident_looks.run(interval, || resident::total(pid));
            self.record_resident(total, sink.settings.now(), sink);
        }
    }

    pub fn record_resident(&self, total: Option<u64>, time: Time, sink: &mut RowSink) {
        // A process that is ending has lost its mappings.
        if let Some(bytes) = total.filter(|&bytes| bytes > 0) {
            sink.push(Update::Resident { process: self.row.id, time, bytes });
        }
    }

    /// Returns the row of the site that has this number in the ledger, unless that is not recorded.
    pub fn site(
        &mut self,
        number: u32,
        sink: &mut RowSink,
    ) -> Result<Option<SiteRowId>, MeasureError> {
        let stack = self.heap.site_of(number)?;
        if let Some(&known) = self.sites.get(&stack) {
            return Ok(known);
        }
        let attribution = self
            .check
            .harness
            .map(|harness| harness::attribute(harness, &self.heap.calls(stack), sink.symbols));
        let is_recorded = !matches!(attribution, Some(Attribution::Harness | Attribution::Runtime));
        let row = is_recorded.then(|| sink.site_sums.new_site());
        if let Some(id) = row {
            sink.push(Update::NewSite { id, process: self.row.id, stack });
        }
        self.sites.insert(stack, row);
        Ok(row)
    }

    /// Returns the wanted name, with a number added if the process has used it before.
    pub fn claim_snapshot_name(&mut self, wanted: &str) -> String {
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

    /// Scans the process, and records who holds its blocks. Returns whether that was possible.
    pub fn find_holders(&mut self, sink: &mut RowSink) -> bool {
        sink.symbols.prepare_types(&sink.call_tree.modules());
        let Ok(Ok(scanned)) = scan::scan(self.row.pid, &mut self.heap, sink.symbols, Depth::Types)
        else {
            return false;
        };
        let stacks = StacksOf(&self.heap, sink.symbols);
        let holders = holders::of_heaviest(&Rc::new(scanned.reach), sink.rules, &stacks);
        let holders = holders.into_iter().map(|(site, holding)| (self.heap.calls(site), holding));
        self.record_holders(holders.collect(), sink);
        true
    }

    /// Records what a scan has found of the sites with these stacks.
    pub fn record_holders(&self, mut holders: FxHashMap<Vec<Call>, Holding>, sink: &mut RowSink) {
        let time = sink.settings.now();
        for (&stack, &row) in &self.sites {
            if let Some(site) = row
                && let Some(holding) = holders.remove(&self.heap.calls(stack))
            {
                sink.push(Update::Holder { site, time, holding });
            }
        }
    }
}
