//! Holds all that the growth verdict looks at: a series per site and in total, spare capacity being
//! used, and blocks being lost.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::containers;
use super::series::Series;
use super::units::{Amount, Iteration, Rate, SiteId};

/// Filling is judged on the last two stretches of this many inspections.
const STRETCH: usize = 2;

/// Each of the first so many iterations is followed by an inspection.
const INSPECTED_AT_FIRST: usize = 8;

/// The least bytes per iteration that count as filling. Less is a pointer or a counter that reaches
/// a new digit.
const SLOWEST_FILLING: f64 = 1.0 / 16.0;

/// The number of bytes of each block that have changed for the first time. The key is the block's
/// site, and a number that tells it from the site's other blocks.
pub type FirstWrites = BTreeMap<(SiteId, u64), u64>;

/// What one process has held after each iteration so far.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub iterations: Iteration,
    pub total: Series,
    pub sites: BTreeMap<SiteId, Series>,
    /// Whether the inspections would have shown any write to any block.
    pub sees_all_writes: bool,
    /// Whether some iterations have made more allocations than others.
    pub iterations_differ: bool,
    /// Whether the allocator may have kept freed blocks, from which a leak could draw unseen.
    pub allocator_may_recycle: bool,
    /// For each site with live blocks from repeats, the earliest repeat that one of them is from. It
    /// is `None` where the ages of blocks are not followed.
    pub oldest_births: Option<BTreeMap<SiteId, Iteration>>,
    /// The number of blocks from before an attachment that have been freed.
    pub older_freed: Series,
    inspections: Vec<Inspection>,
    scans: Vec<Scan>,
}

/// What one reading of the blocks' contents has found.
#[derive(Clone, Debug)]
struct Inspection {
    at: Iteration,
    writes: FirstWrites,
}

impl Inspection {
    fn written_sites(&self) -> impl Iterator<Item = SiteId> {
        self.writes.keys().map(|&(site, _)| site)
    }
}

/// What one scan has found lost at each site.
#[derive(Clone, Debug)]
struct Scan {
    at: Iteration,
    lost: BTreeMap<SiteId, Amount>,
}

impl Scan {
    fn lost_blocks(&self) -> i64 {
        self.lost.values().map(|amount| amount.blocks).sum()
    }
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

    /// Enters how many older blocks have been freed by the latest iteration.
    pub fn record_older_freed(&mut self, blocks: i64) {
        self.older_freed
            .change(self.iterations, Amount { bytes: 0, blocks } - self.older_freed.last());
    }

    /// Returns the history with only some of its iterations, numbered anew. Two inspections stay,
    /// which show that a container is in use but not how it fills: under load, any buffer seems to.
    pub fn only_at(&self, kept: &[Iteration]) -> Self {
        let renumbered = |at: Iteration| {
            kept.partition_point(|&own| own < at).min(kept.len() - 1) as Iteration + 1
        };
        let latest = &self.inspections[self.inspections.len().saturating_sub(STRETCH)..];
        let sites = self.sites.iter().map(|(&site, series)| (site, series.only_at(kept)));
        Self {
            iterations: kept.len() as Iteration,
            total: self.total.only_at(kept),
            sites: sites.filter(|(_, series)| !series.segments().is_empty()).collect(),
            older_freed: self.older_freed.only_at(kept),
            inspections: latest
                .iter()
                .map(|found| Inspection { at: renumbered(found.at), ..found.clone() })
                .collect(),
            scans: Vec::from_iter(
                self.scans.last().map(|scan| Scan { at: renumbered(scan.at), ..scan.clone() }),
            ),
            ..Self::default()
        }
    }

    /// Adds an inspection of the contents, taken after the latest iteration.
    pub fn record_first_writes(&mut self, writes: FirstWrites) {
        self.inspections.push(Inspection { at: self.iterations, writes });
    }

    /// Adds a scan, taken after the latest iteration. It replaces any other from then.
    pub fn record_lost(&mut self, lost: &BTreeMap<SiteId, Amount>) {
        let own = lost.iter().filter(|(site, _)| self.sites.contains_key(site));
        let lost = own.map(|(&site, &amount)| (site, amount)).collect();
        self.scans.pop_if(|scan| scan.at == self.iterations);
        self.scans.push(Scan { at: self.iterations, lost });
    }

    /// Whether a site has gained a block in the latest iteration.
    pub fn is_gaining_blocks(&self) -> bool {
        let before = self.iterations - 1;
        self.sites.values().any(|series| series.last().blocks > series.at(before).blocks)
    }

    /// Whether more was lost at the latest scan than at the one before.
    pub fn is_losing(&self) -> bool {
        let mut blocks = self.scans.iter().rev().map(Scan::lost_blocks);
        blocks.next().unwrap_or(0) > blocks.next().unwrap_or(0)
    }

    /// Returns the sites of lost blocks and their rates, if a block or more was lost per iteration
    /// between each two of the latest `count` scans. The last must be of this iteration.
    pub fn steady_losses(&self, count: usize) -> Option<BTreeMap<SiteId, Rate>> {
        let scans = &self.scans[self.scans.len().checked_sub(count)?..];
        let (first, last) = (scans.first()?, scans.last()?);
        let is_steady = scans.windows(2).all(|pair| {
            pair[1].lost_blocks() - pair[0].lost_blocks() >= i64::from(pair[1].at - pair[0].at)
        });
        if !is_steady || last.at != self.iterations {
            return None;
        }
        let mut rates = BTreeMap::new();
        for (&site, &lost) in &last.lost {
            let Some(series) = self.sites.get(&site) else { continue };
            let lost = lost - first.lost.get(&site).copied().unwrap_or_default();
            let gained = series.last() - series.at(first.at);
            // The ledger is exact, where a stale pointer can hide a block from one scan.
            let kept =
                if lost.weight().saturating_mul(2) >= gained.weight() { gained } else { lost };
            if lost.blocks > 0 && kept.blocks > 0 {
                rates.insert(site, kept.per(last.at - first.at));
            }
        }
        if rates.is_empty() { None } else { Some(rates) }
    }

    /// Whether a scan after the latest iteration has found most of what a site has gained to be lost.
    pub fn is_mostly_lost(&self, site: SiteId) -> bool {
        let scan = self.scans.last().filter(|scan| scan.at == self.iterations);
        let lost = scan.and_then(|scan| scan.lost.get(&site));
        lost.zip(self.sites.get(&site)).is_some_and(|(lost, series)| {
            lost.weight().saturating_mul(2) > (series.last() - series.at(1)).weight()
        })
    }

    /// Returns the history with all blocks of each container at the site that reallocates it.
    pub fn with_containers_joined(&self) -> Cow<'_, Self> {
        let mut joined = Cow::Borrowed(self);
        for (earlier, later) in containers::successions(&self.sites) {
            let history = joined.to_mut();
            let before = history.sites.remove(&earlier).unwrap_or_default();
            history.sites.entry(later).and_modify(|series| *series = series.with(&before));
            if let Some(births) = &mut history.oldest_births
                && let Some(birth) = births.remove(&earlier)
            {
                births.entry(later).and_modify(|own| *own = birth.min(*own)).or_insert(birth);
            }
            for Inspection { writes, .. } in &mut history.inspections {
                let (moved, others): (BTreeMap<_, _>, _) =
                    std::mem::take(writes).into_iter().partition(|&((site, _), _)| site == earlier);
                *writes = others;
                writes.extend(moved.into_iter().map(|((_, block), bytes)| ((later, block), bytes)));
            }
        }
        joined
    }

    /// Removes a site, with its writes and its share of the total.
    pub fn forget(&mut self, site: SiteId) {
        if let Some(series) = self.sites.remove(&site) {
            self.total = self.total.without([&series]);
        }
        for Inspection { writes, .. } in &mut self.inspections {
            writes.retain(|&(written, _), _| written != site);
        }
    }

    /// Returns the history of some of the sites.
    pub fn only(&self, is_wanted: impl Fn(SiteId) -> bool) -> Self {
        let (wanted, others): (Vec<_>, Vec<_>) =
            self.sites.iter().partition(|(site, _)| is_wanted(**site));
        let inspection = |inspection: &Inspection| {
            let writes = inspection.writes.iter().filter(|((site, _), _)| is_wanted(*site));
            let writes = writes.map(|(&block, &bytes)| (block, bytes)).collect();
            Inspection { at: inspection.at, writes }
        };
        let scan = |scan: &Scan| {
            let lost = scan.lost.iter().filter(|(site, _)| is_wanted(**site));
            Scan { at: scan.at, lost: lost.map(|(&site, &amount)| (site, amount)).collect() }
        };
        Self {
            scans: self.scans.iter().map(scan).collect(),
            iterations: self.iterations,
            sees_all_writes: self.sees_all_writes,
            iterations_differ: self.iterations_differ,
            allocator_may_recycle: self.allocator_may_recycle,
            oldest_births: self.oldest_births.clone(),
            older_freed: self.older_freed.clone(),
            total: self.total.without(others.into_iter().map(|(_, series)| series)),
            sites: wanted.into_iter().map(|(&site, series)| (site, series.clone())).collect(),
            inspections: self.inspections.iter().map(inspection).collect(),
        }
    }

    /// Whether a site holds more than after the first iteration.
    pub fn has_gained(&self, site: SiteId) -> bool {
        self.sites.get(&site).is_some_and(|series| series.last().weight() > series.at(1).weight())
    }

    /// Returns the bytes gained since the first iteration.
    pub fn gained(&self) -> i64 {
        (self.total.last() - self.total.at(1)).bytes
    }

    /// Returns the sites whose amount or contents have changed since the first iteration.
    pub fn changed_sites(&self) -> BTreeSet<SiteId> {
        let changed = self.sites.iter().filter(|(_, series)| series.has_changed());
        let written = self.inspections.iter().flat_map(Inspection::written_sites);
        changed.map(|(&site, _)| site).chain(written).collect()
    }

    /// Whether no amount has changed since the first iteration, and the latest `repeats` have
    /// written to no byte for the first time.
    pub fn is_untouched_for(&self, repeats: Iteration) -> bool {
        self.sees_all_writes
            && self.inspections.len() > 1
            && !self.sites.values().any(Series::has_changed)
            && self.last_written().is_none_or(|at| self.iterations - at >= repeats)
    }

    /// Whether one of the latest inspections found a block of the site written in a new place.
    pub fn was_just_written(&self, site: SiteId) -> bool {
        let latest = self.inspections.iter().rev().take(STRETCH);
        latest.flat_map(Inspection::written_sites).any(|written| written == site)
    }

    /// Returns the bytes per iteration that were written in new places of a site's blocks at the
    /// start, if some were in every one of the first repeats.
    pub fn filling_at_first(&self, site: SiteId) -> Option<f64> {
        let repeats = self.inspections.get(1..INSPECTED_AT_FIRST)?;
        let mut sum = 0;
        for (inspection, iteration) in repeats.iter().zip(2..) {
            let own = inspection.writes.range((site, 0)..=(site, u64::MAX));
            let bytes: u64 = own.map(|(_, bytes)| bytes).sum();
            if bytes == 0 || inspection.at != iteration {
                return None;
            }
            sum += bytes;
        }
        Some(sum as f64 / repeats.len() as f64)
    }

    /// Returns the iteration of the latest inspection that found a block written in a new place.
    pub fn last_written(&self) -> Option<Iteration> {
        self.inspections
            .iter()
            .rfind(|inspection| !inspection.writes.is_empty())
            .map(|found| found.at)
    }

    /// Returns the sites with a block that keeps being written in new places, each with the bytes
    /// per iteration.
    ///
    /// A counter or a ring that has wrapped writes where it wrote before. A vector with spare
    /// capacity does not, and will reallocate when it is full.
    pub fn filling(&self) -> BTreeMap<SiteId, f64> {
        let length = STRETCH.min(self.inspections.len().saturating_sub(1) / 2);
        let middle = self.inspections.len() - length;
        let rate = |block, first: usize| {
            let stretch = &self.inspections[first..first + length];
            let bytes: u64 = stretch.iter().filter_map(|found| found.writes.get(block)).sum();
            bytes as f64
                / f64::from((stretch[length - 1].at - self.inspections[first - 1].at).max(1))
        };
        let mut sites = BTreeMap::new();
        let latest = &self.inspections[middle..];
        for block @ &(site, _) in
            BTreeSet::from_iter(latest.iter().flat_map(|found| found.writes.keys()))
        {
            let (before, now) = (rate(block, middle - length), rate(block, middle));
            // A hash table whose entries come and go finds ever fewer untouched places.
            if before > 0.0 && now >= SLOWEST_FILLING.max(before / 2.0) {
                *sites.entry(site).or_default() += now;
            }
        }
        sites
    }
}
