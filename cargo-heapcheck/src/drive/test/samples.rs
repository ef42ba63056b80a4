//! Takes the figures of a test, for its budgets and its baseline.

use std::time::Instant;

use super::repeater::Repeater;
use crate::judge::progress::{self, Outlook};
use crate::model::error::MeasureError;
use crate::model::note::Note;

impl Repeater<'_, '_> {
    pub(super) fn sample_first(&mut self) -> Result<(), MeasureError> {
        if !self.tracker.needs_samples() {
            return Ok(());
        }
        self.tracker.measurement.samples = vec![self.tracker.sample(&mut self.process.traced)?];
        if !self.test.binary.harness.is_like_libtest() {
            self.notes.push(Note::FiguresIncludeHarness);
        } else if !self.tracker.has_seen_harness() {
            if self.context.policy.holds_figures(&self.tracker.measurement.budgets) {
                return Err(MeasureError::NoSymbols);
            }
            self.notes.push(Note::FiguresIncludeHarness);
        }
        Ok(())
    }

    /// Replaces the sample of the first iteration by those of further ones. Tells whether any ran.
    pub(super) fn sample_warm(&mut self, outlook: &Outlook) -> Result<bool, MeasureError> {
        if !self.tracker.needs_samples() {
            return Ok(false);
        }
        self.process.require_traced()?.heap.new_allocations()?;
        let (start, mut samples) = (Instant::now(), Vec::new());
        while self.iterations() < self.test.settings.max_iterations {
            if let Some(failure) = self.iterate(self.hang_limit(), true)? {
                self.notes.push(Note::FailedWhileSampling(failure.summary()));
                break;
            }
            samples.push(self.tracker.sample(&mut self.process.traced)?);
            if progress::has_enough_samples(self.context.policy, &samples, outlook, start.elapsed())
            {
                break;
            }
        }
        let is_warm = !samples.is_empty();
        if is_warm {
            self.tracker.measurement.samples = samples;
        }
        Ok(is_warm)
    }
}
