//! Adds up the figures of single iterations, for budgets and baselines.

use std::collections::BTreeMap;

use super::peaks::Peaks;
use crate::model::history::History;
use crate::model::sample::{Group, Sample};
use crate::model::units::{Amount, Figure, SiteId};

/// Replaying reads debug info, which would stall the process, so events wait up to this number.
const MOST_PENDING: usize = 1 << 22;

/// What has happened since the last sample. Where a method takes `groups`, that tells which groups
/// a site counts towards.
#[derive(Default)]
pub struct Sampler {
    /// Changes in live bytes that are yet to be replayed.
    pending: Vec<(SiteId, i64)>,
    peaks: Peaks,
    allocated: BTreeMap<SiteId, Amount>,
}

impl Sampler {
    /// Adds changes in live bytes, in the order in which they happened.
    pub fn add_events(
        &mut self,
        events: impl IntoIterator<Item = (SiteId, i64)>,
        groups: impl FnMut(SiteId) -> Vec<Group>,
    ) {
        self.pending.extend(events);
        if self.pending.len() >= MOST_PENDING {
            self.replay(groups);
        }
    }

    pub fn add_allocations(&mut self, allocated: BTreeMap<SiteId, Amount>) {
        for (site, amount) in allocated {
            *self.allocated.entry(site).or_default() += amount;
        }
    }

    fn replay(&mut self, mut groups: impl FnMut(SiteId) -> Vec<Group>) {
        for (site, bytes) in std::mem::take(&mut self.pending) {
            self.peaks.change(site, bytes, || groups(site));
        }
    }

    /// Returns the figures of the iteration that has just been added to `history`.
    pub fn finish(
        mut self,
        history: &History,
        mut groups: impl FnMut(SiteId) -> Vec<Group>,
    ) -> Sample {
        self.replay(&mut groups);
        let peaks = self.peaks.finish().map(|(group, peak)| ((group, Figure::Peak), peak));
        let mut sample = Sample(peaks.collect());
        for (&site, series) in &history.sites {
            if series.last().bytes != 0 {
                sample.add(&groups(site), Figure::Live, site, series.last().bytes as f64);
            }
        }
        for (site, amount) in self.allocated {
            let groups = groups(site);
            sample.add(&groups, Figure::Allocated, site, amount.bytes as f64);
            sample.add(&groups, Figure::Allocations, site, amount.blocks as f64);
        }
        sample
    }
}
