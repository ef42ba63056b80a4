//! Compares what the repeats of a test do with what its first iteration did.
//!
//! A repeat that skips the test's body keeps nothing, and would pass with nothing measured.

use std::collections::BTreeMap;

use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::drive::tracker::Tracker;
use crate::judge::progress::{self, Work};
use crate::model::error::MeasureError;
use crate::model::reach::Loss;
use crate::model::std_internals;
use crate::model::units::{Amount, Iteration, SiteId};
use crate::observe::heap::{Allocated, Heap};

/// The iterations whose numbers of allocations are compared with each other.
const COMPARED: Iteration = 16;

#[derive(Default)]
pub struct Workload {
    /// Where the first iteration panicked, in a test that is meant to.
    first_panic: Option<String>,
    /// What the first iteration allocated.
    first: Allocated,
    /// How many allocations the process had made after the latest iteration, and in that one alone.
    count: u64,
    latest: Option<u64>,
}

impl Workload {
    /// Whether a test that is meant to panic has done so in another place than at first.
    pub fn has_panicked_elsewhere(
        &mut self,
        iteration: Iteration,
        test: &str,
        output: &str,
    ) -> bool {
        let place = std_internals::expected_panic(output, test);
        if iteration == 1 {
            self.first_panic = place.map(str::to_owned);
        }
        self.first_panic.as_deref().zip(place).is_some_and(|(first, now)| first != now)
    }

    /// Counts the allocations of the iteration that has ended, and tells whether the repeat before
    /// made another number of them.
    pub fn differs(&mut self, iteration: Iteration, heap: &mut Heap) -> Result<bool, MeasureError> {
        if iteration > COMPARED {
            return Ok(false);
        }
        let before = std::mem::replace(&mut self.count, heap.allocation_count()?);
        if iteration == 1 {
            self.first = heap.allocated_by_thread()?;
            return Ok(false);
        }
        let own = self.count.wrapping_sub(before);
        Ok(self.latest.replace(own).is_some_and(|latest| latest != own))
    }

    /// Tells, after the second iteration, whether that did far less than the first, which lost
    /// `losses`.
    pub fn has_skipped_body(
        &mut self,
        process: &mut TracedProcess,
        tracker: &mut Tracker,
        losses: &[Loss],
        context: &Context,
    ) -> Result<bool, MeasureError> {
        let first = std::mem::take(&mut self.first);
        let second = process.heap.allocated_by_thread()?.since(&first);
        // Telling whose the sites are takes time, and most tests do the same work each time.
        if !progress::may_have_done_less(first.total(), second.total()) {
            return Ok(false);
        }
        let (first, second) = (process.heap.merged(first)?, process.heap.merged(second)?);
        let mut work = Work::default();
        for (site, amount) in second {
            if tracker.is_counted(site) {
                work.repeated += amount;
            }
        }
        let mut lost: BTreeMap<SiteId, Amount> = BTreeMap::new();
        for (&site, &amount) in losses.iter().flat_map(|loss| &loss.sites) {
            *lost.entry(site).or_default() += amount;
        }
        for (site, allocated) in first {
            if tracker.is_counted(site)
                && !context.has_function(site, std_internals::initialises_once)
            {
                let live = tracker.history().sites.get(&site).map(|series| series.at(1));
                let kept = live.unwrap_or_default() - lost.get(&site).copied().unwrap_or_default();
                work.kept += kept;
                work.dropped += allocated - kept;
            }
        }
        Ok(work.is_skipped())
    }
}
