//! All that the growth verdict looks at: a series per site and in total, spare room being used, and
//! blocks being lost.

use std::collections::{BTreeMap, BTreeSet};

use super::series::Series;
use super::units::{Amount, Iteration, Rate, SiteId};

/// Filling is judged on the last two stretches of this many looks at the contents.
const LOOKS: usize = 2;

/// Less than a byte in 16 iterations is a pointer or a counter that reaches a new digit.
const SLOWEST_FILLING: f64 = 1.0 / 16.0;

/// Bytes, by a block's site and a number that tells it from the site's other blocks.
pub type FirstWrites = BTreeMap<(SiteId, u64), u64>;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub iterations: Iteration,
    pub total: Series,
    pub sites: BTreeMap<SiteId, Series>,
    /// Whether the looks at the contents would have shown any write to any block.
    pub sees_all_writes: bool,
    /// For each look at the contents, the bytes of each block that had changed for the first time.
    looks: Vec<(Iteration, FirstWrites)>,
    /// For each scan, what was lost at each site.
    scans: Vec<(Iteration, BTreeMap<SiteId, Amount>)>,
}

impl History {
    /// Returns the history of something that has held nothing for so many iterations.
    pub fn after(iterations: Iteration) -> Self {
        Self { iterations, ..Self::default() }
    }

    /// Adds an iteration, with what it changed.
    pub fn record(&mut self, changes: impl IntoIterator<Item = (SiteId, Amount)>) {
        self.iterations += 1;
        for (site, by) in changes {
            self.total.change(self.iterations, by);
            self.sites.entry(site).or_default().change(self.iterations, by);
        }
    }

    /// Adds a look at the contents, taken after the latest iteration.
    pub fn record_first_writes(&mut self, bytes: FirstWrites) {
        self.looks.push((self.iterations, bytes));
    }

    /// Adds a scan, taken after the latest iteration.
    pub fn record_lost(&mut self, lost: &BTreeMap<SiteId, Amount>) {
        let own = lost.iter().filter(|(site, _)| self.sites.contains_key(site));
        self.scans.push((self.iterations, own.map(|(&site, &amount)| (site, amount)).collect()));
    }

    /// Whether a site has gained a block in the latest iteration.
    pub fn is_gaining_blocks(&self) -> bool {
        let before = self.iterations - 1;
        self.sites.values().any(|series| series.last().blocks > series.at(before).blocks)
    }

    /// Whether more was lost at the latest scan than at the one before.
    pub fn is_losing(&self) -> bool {
        let mut blocks = self.scans.iter().rev().map(|(_, lost)| lost_blocks(lost));
        blocks.next().unwrap_or(0) > blocks.next().unwrap_or(0)
    }

    /// The sites of lost blocks and their rates, if a block or more was lost per iteration between
    /// each two of the latest `count` scans. The last must be of this iteration.
    pub fn piling(&self, count: usize) -> Option<BTreeMap<SiteId, Rate>> {
        let scans = &self.scans[self.scans.len().checked_sub(count)?..];
        let piles = scans.windows(2).all(|pair| {
            lost_blocks(&pair[1].1) - lost_blocks(&pair[0].1) >= i64::from(pair[1].0 - pair[0].0)
        });
        let ((from, before), (until, now)) = (scans.first()?, scans.last()?);
        let rate = |(site, &lost): (&SiteId, &Amount)| {
            let series = self.sites.get(site)?;
            let lost = lost - before.get(site).copied().unwrap_or_default();
            let gained = series.last() - series.at(*from);
            // The ledger is exact, where a stale pointer can hide a block from one scan.
            let kept =
                if lost.weight().saturating_mul(2) >= gained.weight() { gained } else { lost };
            (lost.blocks > 0 && kept.blocks > 0).then(|| (*site, kept.per(until - from)))
        };
        let rates: BTreeMap<SiteId, Rate> = now.iter().filter_map(rate).collect();
        (piles && *until == self.iterations && !rates.is_empty()).then_some(rates)
    }

    pub fn forget(&mut self, site: SiteId) {
        if let Some(series) = self.sites.remove(&site) {
            self.total = self.total.without([&series]);
        }
    }

    /// The history of some of the sites.
    pub fn only(&self, is_wanted: impl Fn(SiteId) -> bool) -> Self {
        let (wanted, others): (Vec<_>, Vec<_>) =
            self.sites.iter().partition(|(site, _)| is_wanted(**site));
        let look = |(at, writes): &(Iteration, FirstWrites)| {
            let writes = writes.iter().filter(|((site, _), _)| is_wanted(*site));
            (*at, writes.map(|(&block, &bytes)| (block, bytes)).collect())
        };
        let scan = |(at, lost): &(Iteration, BTreeMap<SiteId, Amount>)| {
            let lost = lost.iter().filter(|(site, _)| is_wanted(**site));
            (*at, lost.map(|(&site, &amount)| (site, amount)).collect())
        };
        Self {
            scans: self.scans.iter().map(scan).collect(),
            iterations: self.iterations,
            sees_all_writes: self.sees_all_writes,
            total: self.total.without(others.into_iter().map(|(_, series)| series)),
            sites: wanted.into_iter().map(|(&site, series)| (site, series.clone())).collect(),
            looks: self.looks.iter().map(look).collect(),
        }
    }

    /// Whether a site holds more than after the first iteration.
    pub fn has_gained(&self, site: SiteId) -> bool {
        self.sites.get(&site).is_some_and(|series| series.last().weight() > series.at(1).weight())
    }

    /// The bytes gained since the first iteration.
    pub fn gained(&self) -> i64 {
        (self.total.last() - self.total.at(1)).bytes
    }

    /// The sites whose amount or contents have changed since the first iteration.
    pub fn changed_sites(&self) -> BTreeSet<SiteId> {
        let changed = self.sites.iter().filter(|(_, series)| series.has_changed());
        changed
            .map(|(&site, _)| site)
            .chain(self.looks.iter().flat_map(|(_, writes)| writes.keys().map(|block| block.0)))
            .collect()
    }

    /// Whether all is as the first iteration has left it, to the last byte.
    pub fn is_untouched(&self) -> bool {
        self.sees_all_writes && self.looks.len() > 1 && self.changed_sites().is_empty()
    }

    /// Whether a block of the site has been written in a new place of late.
    pub fn was_just_written(&self, site: SiteId) -> bool {
        self.looks
            .iter()
            .rev()
            .take(LOOKS)
            .any(|(_, blocks)| blocks.keys().any(|&(of, _)| of == site))
    }

    /// The iteration of the latest look that found a block written in a new place.
    pub fn last_written(&self) -> Option<Iteration> {
        self.looks.iter().rfind(|(_, blocks)| !blocks.is_empty()).map(|&(at, _)| at)
    }

    /// The sites with a block that keeps being written in new places, and the bytes per iteration.
    ///
    /// A counter or a ring that has wrapped writes where it wrote before. A vector with spare
    /// capacity does not, and will reallocate when it is full.
    pub fn filling(&self) -> BTreeMap<SiteId, f64> {
        let length = LOOKS.min(self.looks.len().saturating_sub(1) / 2);
        let middle = self.looks.len() - length;
        let rate = |block, first: usize| {
            let stretch = &self.looks[first..first + length];
            let bytes: u64 = stretch.iter().filter_map(|(_, blocks)| blocks.get(block)).sum();
            bytes as f64 / f64::from((stretch[length - 1].0 - self.looks[first - 1].0).max(1))
        };
        let mut sites = BTreeMap::new();
        for block in
            BTreeSet::from_iter(self.looks[middle..].iter().flat_map(|(_, blocks)| blocks.keys()))
        {
            let (before, now) = (rate(block, middle - length), rate(block, middle));
            // A hash table whose entries come and go finds ever fewer untouched places.
            if before > 0.0 && now >= SLOWEST_FILLING.max(before / 2.0) {
                *sites.entry(block.0).or_default() += now;
            }
        }
        sites
    }
}

fn lost_blocks(lost: &BTreeMap<SiteId, Amount>) -> i64 {
    lost.values().map(|amount| amount.blocks).sum()
}
