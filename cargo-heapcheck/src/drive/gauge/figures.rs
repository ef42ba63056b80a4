//! The figures of single iterations, for budgets and baselines.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Gauge;
use crate::judge::growth::Growth;
use crate::model::error::MeasureError;
use crate::model::sample::{Group, Sample};
use crate::model::units::{Amount, Figure, SiteId};
use crate::observe::heap::Heap;

/// Replaying reads debug info, which would stall the process, so events wait up to this number.
const MOST_PENDING: usize = 1 << 22;

impl Gauge<'_> {
    /// Takes in the events that are waiting, and tells whether there were any.
    pub fn follow(&mut self, heap: &mut Heap, has_ended: bool) -> Result<bool, MeasureError> {
        let events = heap.take_events(has_ended)?;
        self.pending.extend(&events);
        if self.pending.len() >= MOST_PENDING {
            self.replay();
        }
        Ok(!events.is_empty())
    }

    fn replay(&mut self) {
        let mut peaks = std::mem::take(&mut self.peaks);
        for (site, bytes) in std::mem::take(&mut self.pending) {
            peaks.change(site, bytes, || self.groups(site));
        }
        self.peaks = peaks;
    }

    /// Debug info is read only for a baseline or a type's budget.
    fn groups(&mut self, site: SiteId) -> Vec<Group> {
        if !self.is_counted(site) {
            return Vec::new();
        }
        let mut groups = vec![Group::Whole];
        if self.terms.has_baseline || self.terms.rules.has_type_budget(|it| it != Figure::Growth) {
            let known = self.know(site);
            groups.extend(known.label.budgeted_as.iter().map(|&index| Group::Type(index)));
            groups.extend(self.terms.has_baseline.then(|| Group::Line(Arc::clone(&known.line))));
        }
        groups
    }

    /// The figures of the iteration that was just recorded, and followed if it had events.
    pub fn sample(&mut self, allocated: &BTreeMap<SiteId, Amount>) -> Sample {
        self.replay();
        let peaks = std::mem::take(&mut self.peaks).finish();
        let mut sample = Sample(peaks.map(|(group, peak)| ((group, Figure::Peak), peak)).collect());
        let live = self.history.sites.iter().map(|(&site, series)| (site, series.last().bytes));
        for (site, bytes) in Vec::from_iter(live.filter(|&(_, bytes)| bytes != 0)) {
            sample.add(&self.groups(site), Figure::Live, site, bytes as f64);
        }
        for (&site, amount) in allocated {
            let groups = self.groups(site);
            sample.add(&groups, Figure::Allocated, site, amount.bytes as f64);
            sample.add(&groups, Figure::Allocations, site, amount.blocks as f64);
        }
        sample
    }

    /// Adds the rates of the sites that grow. What those hold depends on how long the check has
    /// run, so their `live` becomes that after the second iteration.
    pub fn allow_for_growth(&mut self, sample: &mut Sample, growing: &Growth) {
        let mut sites = Vec::from_iter(growing.sites.keys().copied());
        let lines = Vec::from_iter(sites.iter().map(|&site| Arc::clone(&self.know(site).line)));
        // A container's first block comes from another call than those that replace it.
        let emptied = self.history.sites.iter().filter(|(site, series)| {
            !lines.is_empty()
                && !sites.contains(site)
                && series.last().blocks == 0
                && series.at(2).blocks > 0
        });
        let emptied = Vec::from_iter(emptied.map(|(&site, _)| site));
        sites.extend(emptied.into_iter().filter(|&site| lines.contains(&self.know(site).line)));
        sample.leave_out_of_live(&sites);
        for site in sites {
            let (groups, early) =
                (self.groups(site), self.history.sites.get(&site).map(|it| it.at(2)));
            sample.add(&groups, Figure::Live, site, early.unwrap_or_default().bytes as f64);
            sample.add(
                &groups,
                Figure::Growth,
                site,
                growing.sites.get(&site).map_or(0.0, |it| it.bytes),
            );
        }
    }

    /// Enters, for the peak, that a process has ended with these blocks.
    pub fn release(&mut self, live: &BTreeMap<SiteId, Amount>) {
        if self.terms.need_events() {
            self.pending
                .extend(live.iter().map(|(&site, amount)| (site, amount.bytes.wrapping_neg())));
        }
    }
}
