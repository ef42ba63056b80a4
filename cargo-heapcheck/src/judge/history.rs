//! All that the growth verdict looks at: a series per site and in total, and spare room being used.

use std::collections::BTreeMap;

use super::series::Series;
use crate::quantity::{Amount, Iteration, SiteId};

/// Filling is judged on the last two stretches of this many looks at the contents.
const LOOKS: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub iterations: Iteration,
    pub total: Series,
    pub sites: BTreeMap<SiteId, Series>,
    /// For each look at the contents, the bytes of each site's blocks that had changed for the
    /// first time.
    looks: Vec<(Iteration, BTreeMap<SiteId, u64>)>,
}

impl History {
    /// Adds an iteration, with what it changed.
    pub fn record(&mut self, changes: impl IntoIterator<Item = (SiteId, Amount)>) {
        self.iterations += 1;
        for (site, by) in changes {
            self.total.change(self.iterations, by);
            self.sites.entry(site).or_default().change(self.iterations, by);
        }
    }

    /// Adds a look at the contents, taken after the latest iteration.
    pub fn record_first_writes(&mut self, bytes: BTreeMap<SiteId, u64>) {
        self.looks.push((self.iterations, bytes));
    }

    pub fn forget(&mut self, site: SiteId) {
        if let Some(series) = self.sites.remove(&site) {
            self.total = self.total.without([&series]);
        }
    }

    /// The sites whose blocks keep being written in new places, with the bytes per iteration.
    ///
    /// A counter or a ring that has wrapped writes where it wrote before. A vector with spare
    /// capacity does not, and will reallocate when it is full.
    pub fn filling(&self) -> BTreeMap<SiteId, f64> {
        let length = LOOKS.min(self.looks.len().saturating_sub(1) / 2);
        if length == 0 {
            return BTreeMap::new();
        }
        let middle = self.looks.len() - length;
        let rate = |site: SiteId, first: usize| {
            let stretch = &self.looks[first..first + length];
            let bytes: u64 = stretch.iter().filter_map(|(_, sites)| sites.get(&site)).sum();
            bytes as f64 / f64::from((stretch[length - 1].0 - self.looks[first - 1].0).max(1))
        };
        let written = self.looks[middle..].iter().flat_map(|(_, sites)| sites.keys());
        let rates = written.map(|&site| (site, rate(site, middle - length), rate(site, middle)));
        // A hash table whose entries come and go finds ever fewer untouched places.
        let undiminished = rates.filter(|&(_, before, now)| before > 0.0 && now * 3.0 >= before);
        undiminished.map(|(site, _, now)| (site, now)).collect()
    }
}
