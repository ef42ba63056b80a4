//! Adds up allocations as their events arrive, so that the default views need not read every row.

use super::peak::SiteLevel;
use crate::model::units::Amount;
use crate::recording::allocation::{Allocation, ShortAllocations, Totals};
use crate::recording::schema::{LIFESPAN_CLASSES, SiteRowId, Time, lifespan_class};

const SHORTEST_INTERVAL: Time = 100_000;

/// A new interval lasts for the age of its process divided by this.
const INTERVALS_PER_AGE: Time = 4096;

/// A row of the table `timeline`.
#[derive(Clone, Copy, Default)]
pub struct TimelineInterval {
    pub since: Time,
    pub until: Time,
    pub live: u64,
    pub peak: u64,
    pub allocations: u64,
    pub weight: f64,
    /// Whether it has changed since it was last sent to the file.
    is_dirty: bool,
}

/// The timeline of one process, and its allocations by lifespan.
pub struct ProcessSums {
    started: Time,
    timeline: Vec<TimelineInterval>,
    pub lifespans: [u64; LIFESPAN_CLASSES],
}

impl ProcessSums {
    pub fn new(started: Time) -> Self {
        Self { started, timeline: Vec::new(), lifespans: [0; LIFESPAN_CLASSES] }
    }

    /// Records the bytes that are live from now on, and returns the index of the current interval.
    #[inline]
    pub fn set_live_bytes(&mut self, time: Time, live: u64, is_new_allocation: bool) -> u32 {
        if self.timeline.last().is_none_or(|last| time >= last.until) {
            let until = time + SHORTEST_INTERVAL.max((time - self.started) / INTERVALS_PER_AGE);
            self.timeline.push(TimelineInterval { since: time, until, ..Default::default() });
        }
        let index = self.timeline.len() - 1;
        let interval = &mut self.timeline[index];
        interval.live = live;
        interval.peak = interval.peak.max(live);
        interval.allocations += u64::from(is_new_allocation);
        interval.is_dirty = true;
        index as u32
    }

    /// Records a look at a process: what is live, and the allocations and the weight since the last.
    pub fn add_sampled(&mut self, time: Time, live: u64, allocations: u64, weight: f64) {
        let index = self.set_live_bytes(time, live, false) as usize;
        self.timeline[index].allocations += allocations;
        self.timeline[index].weight += weight;
    }

    /// Counts an allocation that has ended. Its weight goes to the interval in which it began.
    #[inline]
    pub fn add_ended(&mut self, allocation: &Allocation, interval: u32) {
        self.lifespans[lifespan_class(allocation.lifespan)] += 1;
        let interval = &mut self.timeline[interval as usize];
        interval.weight += allocation.weight;
        interval.is_dirty = true;
    }

    /// Returns the intervals that have changed since the last call.
    pub fn take_changed_intervals(&mut self) -> Vec<TimelineInterval> {
        let mut changed = Vec::new();
        for interval in &mut self.timeline {
            if interval.is_dirty {
                interval.is_dirty = false;
                changed.push(*interval);
            }
        }
        changed
    }
}

/// The sums of the allocations of one site.
#[derive(Clone, Copy, Default)]
pub struct SiteSums {
    /// The totals of those that have ended, and have rows of their own.
    pub with_rows: Totals,
    /// The totals so far of those that were live at the latest commit.
    pub live: Totals,
    level: SiteLevel,
    pub short: ShortAllocations,
    /// Whether they have changed since they were last sent to the file.
    is_dirty: bool,
}

/// The sums of the sites of all processes, in the order of their ids.
#[derive(Default)]
pub struct SumsBySite(Vec<SiteSums>);

impl SumsBySite {
    /// Adds a site, and returns its id.
    pub fn new_site(&mut self) -> SiteRowId {
        self.0.push(SiteSums::default());
        self.0.len() as SiteRowId
    }

    pub fn count(&self) -> SiteRowId {
        self.0.len() as SiteRowId
    }

    /// Adds allocations of which nothing but their sums is known.
    pub fn add_sampled(&mut self, site: SiteRowId, allocated: Amount, weight: f64, now: Time) {
        let SiteSums { short, is_dirty, .. } = &mut self.0[site as usize - 1];
        let (allocations, bytes) = (allocated.blocks as u64, allocated.bytes as u64);
        short.totals.add(Totals { allocations, bytes, weight, longest: 0 });
        (short.largest, short.heaviest, short.last_freed) =
            (short.totals.bytes, short.totals.weight, now);
        *is_dirty = true;
    }

    #[inline]
    pub fn add_ended(&mut self, allocation: &Allocation, is_short: bool) {
        let sums = &mut self.0[allocation.site as usize - 1];
        if is_short {
            sums.short.add(allocation);
        } else {
            sums.with_rows.add(Totals::of(allocation));
        }
        sums.is_dirty = true;
    }

    #[inline]
    pub fn level(&mut self, site: SiteRowId) -> &mut SiteLevel {
        &mut self.0[site as usize - 1].level
    }

    pub fn clear_live(&mut self, site: SiteRowId) {
        let sums = &mut self.0[site as usize - 1];
        sums.is_dirty |= std::mem::take(&mut sums.live).allocations > 0;
    }

    pub fn add_live(&mut self, allocation: &Allocation) {
        let sums = &mut self.0[allocation.site as usize - 1];
        sums.live.add(Totals::of(allocation));
        sums.is_dirty = true;
    }

    /// Returns the sums that have changed since the last call.
    pub fn take_changed(&mut self) -> Vec<(SiteRowId, SiteSums)> {
        let mut changed = Vec::new();
        for (id, sums) in (1..).zip(&mut self.0) {
            if sums.is_dirty {
                sums.is_dirty = false;
                changed.push((id, *sums));
            }
        }
        changed
    }
}
