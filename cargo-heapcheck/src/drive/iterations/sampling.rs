//! Takes the figures of single iterations, for budgets and baselines.

use std::time::Instant;

use super::{AFFORDABLE, Repetition};
use crate::judge::growth::Growth;
use crate::model::error::MeasureError;
use crate::model::harness::{Attribution, Harness};
use crate::model::sample::Sample;
use crate::model::units;

/// Warm iterations whose figures are taken: of a slow test if they agree, and otherwise.
const FEWEST_SAMPLES: usize = 3;
pub const MOST_SAMPLES: usize = 16;

impl Repetition<'_> {
    fn sample(&mut self, growing: &Growth) -> Result<Sample, MeasureError> {
        let allocated = self.heap()?.new_allocations()?;
        let mut sample = self.gauge.sample(&allocated);
        self.gauge.allow_for_growth(&mut sample, growing);
        Ok(sample)
    }

    pub(super) fn sample_first(&mut self) -> Result<(), MeasureError> {
        if !self.gauge.terms.need_samples() {
            return Ok(());
        }
        self.samples = vec![self.sample(&Growth::default())?];
        if self.test.harness == Harness::Other {
            self.notes.push("its figures include those of its harness".to_owned());
        }
        if self.gauge.has_met(Attribution::Harness) || self.test.harness == Harness::Other {
            return Ok(());
        }
        Err(MeasureError::new(
            "its binary has no symbols, so its figures cannot be told from libtest's",
            "budgets and baselines need them; take `strip` out of the Cargo profile",
        ))
    }

    pub(super) fn sample_warm(&mut self, growing: &Growth) -> Result<(), MeasureError> {
        if !self.gauge.terms.need_samples() {
            return Ok(());
        }
        self.heap()?.new_allocations()?;
        let (start, settings) = (Instant::now(), &self.test.settings);
        let mut samples: Vec<Sample> = Vec::new();
        while samples.len() < MOST_SAMPLES
            && self.gauge.history.iterations < settings.max_iterations
        {
            if let Some(failure) = self.iterate(self.hang_limit(), true)? {
                self.notes.push(format!(
                    "it {} after {}",
                    failure.what_happened(),
                    units::iterations(failure.iteration - 1)
                ));
                break;
            }
            samples.push(self.sample(growing)?);
            let agree = samples.iter().all(|sample| sample.has_same_totals(&samples[0]));
            if start.elapsed()
                >= if agree && samples.len() >= FEWEST_SAMPLES { AFFORDABLE } else { settings.time }
            {
                break;
            }
        }
        if !samples.is_empty() {
            (self.samples, self.is_warm) = (samples, true);
        }
        Ok(())
    }
}
