//! What a tracker does only in a watch, whose iterations are samples that it may join and drop.

use super::processes::Tracker;
use crate::drive::process_tree::TracedProcess;
use crate::model::error::MeasureError;
use crate::model::measurement::{Checkpoint, Deadline, IterationCost, ProcessMeasurement, Watched};
use crate::model::resident::ResidentMeasurement;
use crate::model::units::{Figure, Iteration};

impl Tracker<'_> {
    /// Drops all iterations but some, to bound the memory of a long watch.
    pub fn keep_only(&mut self, kept: &[Iteration]) {
        let measurement = &mut self.measurement;
        measurement.observed = measurement.observed.only_at(kept);
        measurement.resident.totals = measurement.resident.totals.only_at(kept);
    }

    /// Returns what has been measured, as the judged samples show it.
    pub fn over(&self, watched: &Watched) -> ProcessMeasurement {
        let ProcessMeasurement { name, pid, role, resident, .. } = &self.measurement;
        let observed = self.observed().only_at(&watched.judged);
        let cost = IterationCost::Watch(watched.time);
        let mut budgets = self.measurement.budgets.clone();
        // The user gives it per hour.
        if let Some(growth) = budgets.get_mut(&Figure::Growth) {
            growth.limit = (growth.limit as f64 / watched.iterations_per_hour()).round() as u64;
        }
        budgets.retain(|&figure, _| figure != Figure::Resident || resident.at_end.is_some());
        ProcessMeasurement {
            name: name.clone(),
            pid: *pid,
            role: role.clone(),
            budgets,
            checkpoint: Some(Checkpoint {
                observed: observed.clone(),
                deadline: Deadline::Reached,
                cost,
            }),
            observed,
            resident: ResidentMeasurement {
                at_end: resident.at_end.clone(),
                totals: resident.totals.only_at(&watched.judged),
            },
            ..ProcessMeasurement::default()
        }
    }

    pub fn finish_watch(self, watched: &Watched) -> ProcessMeasurement {
        let ProcessMeasurement { mut budgets, checkpoint, observed, resident, .. } =
            self.over(watched);
        let whole = self.finish();
        budgets.extend(
            whole.budgets.clone().into_iter().filter(|&(figure, _)| figure == Figure::Resident),
        );
        ProcessMeasurement { budgets, checkpoint, observed, resident, ..whole }
    }

    /// Whether the judged samples show blocks that grow, and that nothing accepts.
    pub fn is_suspect_in(&mut self, watched: &Watched) -> bool {
        let ProcessMeasurement { observed, budgets, .. } = self.over(watched);
        let cost = IterationCost::Watch(watched.time);
        let outlook = self.progress.outlook(&observed, &budgets, Deadline::Reached, cost);
        outlook.has_suspect_blocks() && outlook.has_growing_blocks()
    }

    /// Keeps what each site holds, if the latest sample is the highest so far.
    pub fn note_highest(&mut self) {
        let history = &self.measurement.observed.history;
        if history.total.last().bytes > self.highest.iter().map(|(_, bytes)| bytes).sum() {
            self.highest =
                history.sites.iter().map(|(&site, series)| (site, series.last().bytes)).collect();
        }
    }

    /// Takes the figures of the whole watch as one sample, if budgets need them.
    pub fn sample_whole_watch<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
    ) -> Result<(), MeasureError> {
        if self.needs_samples() {
            let highest = std::mem::take(&mut self.highest);
            self.add_events(highest);
            self.measurement.samples = vec![self.sample(running)?];
        }
        Ok(())
    }
}
