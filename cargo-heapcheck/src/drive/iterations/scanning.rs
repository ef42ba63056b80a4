//! Decides when to scan a test's heap: a scan costs a few milliseconds, and most tests need none.

use super::Repetition;
use crate::model::error::MeasureError;

impl Repetition<'_> {
    pub(super) fn scan(&mut self) -> Result<(), MeasureError> {
        let (pid, iteration) = (self.process.pid(), self.gauge.history.iterations);
        if let Some(heap) = self.process.heap.as_mut().filter(|_| self.scanned != iteration) {
            self.scanned = iteration;
            self.gauge.scan(pid, heap)?;
        }
        Ok(())
    }

    /// The first iteration may turn out to be the only one.
    pub(super) fn scan_first(&mut self) -> Result<(), MeasureError> {
        if !self.gauge.history.total.steps().is_empty() {
            self.scan()?;
        }
        self.first_reach = self.gauge.reach.clone();
        Ok(())
    }

    /// While it gains blocks and some are lost, or that has not been looked at of late.
    pub(super) fn scan_for_losses(&mut self) -> Result<(), MeasureError> {
        let history = &self.gauge.history;
        let is_due = history.is_losing()
            || history.iterations >= self.scanned * 4
            || history.iterations == 2;
        if is_due && history.is_gaining_blocks() && self.gauge.unscanned.is_none() {
            self.scan()?;
        }
        Ok(())
    }
}
