//! Takes the closer looks at a test that its verdict needs, and asks the judge whether to go on.

use super::repeater::Repeater;
use crate::drive::tracker::Watch;
use crate::judge::progress::{self, Outlook};
use crate::model::error::MeasureError;
use crate::model::measurement::{Deadline, IterationCost, StopReason};
use crate::observe::scan::Depth;

impl Repeater<'_, '_> {
    pub(super) fn cost(&self) -> IterationCost {
        IterationCost::Test { fastest: self.fastest }
    }

    pub(super) fn outlook(&mut self, deadline: Deadline) -> Outlook {
        self.tracker.outlook(deadline, self.cost())
    }

    /// Takes the looks that the judge needs, and asks it whether to go on.
    pub(super) fn ask_judge(
        &mut self,
        deadline: Deadline,
    ) -> Result<Option<StopReason>, MeasureError> {
        if self.can_read_contents {
            let is_complete =
                self.tracker.look_at_contents(&mut self.process.traced, Watch::All)?;
            self.tracker.measurement.observed.history.sees_all_writes =
                is_complete && self.process.fills_blocks;
        }
        self.scan_for_losses()?;
        let history = &mut self.tracker.measurement.observed.history;
        history.oldest_births = Some(self.process.require_traced()?.heap.oldest_births()?);
        let mut outlook = self.outlook(deadline);
        self.needs_ages = outlook.needs_ages(self.tracker.history());
        if self.deferred_free.is_pause_due(&outlook, self.iterations(), self.settler.threads) {
            let (traced, slots) = (self.process.require_traced()?, &self.context.session.slots);
            if let Some(note) =
                self.deferred_free.pause(traced, &mut self.tracker, &outlook, slots)?
            {
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
                outlook = self.outlook(deadline);
            }
        }
        if !outlook.goes_on() && outlook.has_growing_blocks() {
            self.scan(if outlook.has_suspect_blocks() { Depth::Types } else { Depth::Words })?;
            // The rules may say something else of a site now.
            outlook = self.outlook(deadline);
        }
        let (mut outlooks, cost) = (vec![outlook], self.cost());
        outlooks.extend(self.lasting.outlooks(&mut self.process.tree, deadline, cost)?);
        self.worth_running_to = outlooks.iter().filter_map(Outlook::worth_running_to).max();
        if progress::goes_on(&outlooks) {
            return Ok(None);
        }
        let outlook = outlooks.swap_remove(0);
        self.tracker.stop_at(&outlook);
        self.outlook = Some(outlook);
        Ok(Some(StopReason::Decided))
    }

    /// Scans the heap, unless that has been done since the latest iteration. Without types it costs
    /// a few milliseconds.
    pub(super) fn scan(&mut self, depth: Depth) -> Result<(), MeasureError> {
        if (self.scanned, self.depth) < (self.iterations(), depth) {
            (self.scanned, self.depth) = (self.iterations(), depth);
            self.tracker.scan(&mut self.process.traced, depth)?;
        }
        Ok(())
    }

    pub(super) fn find_first_losses(&mut self) -> Result<(), MeasureError> {
        if !self.tracker.history().total.segments().is_empty() {
            self.scan(Depth::Words)?;
        }
        if let Some(reach) = self.tracker.observed().reach.clone() {
            let own = reach.losses.iter().filter(|loss| self.tracker.is_counted(loss.retainer));
            self.first_losses = Some(own.cloned().collect());
        }
        Ok(())
    }

    /// Scans a test that gains blocks, if some are lost or that has not been looked at of late.
    fn scan_for_losses(&mut self) -> Result<(), MeasureError> {
        let history = self.tracker.history();
        let is_due = history.is_losing()
            || history.iterations >= self.scanned * 4
            || history.iterations == 2;
        if is_due && history.is_gaining_blocks() && self.tracker.measurement.unscanned.is_none() {
            self.scan(Depth::Words)?;
        }
        Ok(())
    }
}
