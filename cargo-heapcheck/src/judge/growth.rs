//! Decides whether a history is clean, is a leak, or needs more iterations.

mod churn;
mod schedule;
mod turnover;

use std::collections::BTreeMap;

pub use self::schedule::{AFFORDABLE, Schedule};
use self::schedule::{LOSING_SCANS, STILL};
pub use self::turnover::Turnover;
use super::trend::Trend;
use crate::model::history::History;
use crate::model::measurement::Deadline;
use crate::model::series::Series;
use crate::model::units::{Bytes, Iteration, Rate, SiteId};
use crate::model::verdict::Cause;

/// A bounded cache of up to this many entries is never taken for a leak.
const CACHE_ENTRIES: usize = 1024;

/// This many doublings take a container from a few elements to several times [`CACHE_ENTRIES`].
const DOUBLINGS_PAST_A_CACHE: usize = 10;

/// Growth is not called steady before this iteration.
const EARLIEST_STEADY: Iteration = 32;

/// What a history shows so far, with the growth that was measured.
#[derive(Clone, Debug, PartialEq)]
pub enum GrowthVerdict {
    /// More iterations are needed. This is the answer only while the deadline is ahead.
    Open(Growth),
    /// There is no growth, or none beyond the budget.
    Clean(Growth),
    Leak(Growth, Evidence),
    /// No more iterations can be had, and it is neither clean nor a leak.
    Undecided(Growth, Cause),
}

impl GrowthVerdict {
    pub fn is_leak(&self) -> bool {
        matches!(self, Self::Leak(..))
    }

    pub fn growth(&self) -> &Growth {
        let (Self::Open(growth)
        | Self::Clean(growth)
        | Self::Leak(growth, _)
        | Self::Undecided(growth, _)) = self;
        growth
    }

    pub fn growth_mut(&mut self) -> &mut Growth {
        let (Self::Open(growth)
        | Self::Clean(growth)
        | Self::Leak(growth, _)
        | Self::Undecided(growth, _)) = self;
        growth
    }
}

/// Why growth is taken for a leak, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Ever more blocks are lost.
    Lost,
    /// Growth was steady for all the iterations that are allowed. A large cache would look the same.
    UntilTheEnd,
    /// Growth was steady for longer than that of a cache can be.
    Conclusive,
}

/// What is gained per iteration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Growth {
    pub sites: BTreeMap<SiteId, Rate>,
    /// Whether some of it is steady, so that more iterations may well show a leak.
    pub is_steady: bool,
    /// Whether some of it is in the spare capacity of a container.
    pub is_filling: bool,
}

impl Growth {
    pub fn total(&self) -> Rate {
        self.sites.values().copied().sum()
    }
}

/// Whether `iteration` is one to judge after: each of the first eight, then four per doubling.
pub fn is_checkpoint(iteration: Iteration) -> bool {
    iteration.is_multiple_of(((1 << iteration.ilog2()) / 4).max(1))
}

/// Judges a history against a budget of bytes per iteration.
pub fn judge(
    history: &History,
    budget: Bytes,
    schedule: Schedule,
    deadline: Deadline,
) -> GrowthVerdict {
    let history = &*history.with_containers_joined();
    let judge = Judge { history, last: history.iterations, budget, schedule, deadline };
    let mut rising = rising_sites(history);

    // Growth that moves from stack to stack shows only in what the rising sites leave over.
    let (mut blamed, turnover) = (sites_of(&rising), Turnover::of(history));
    blamed.extend(turnover.replaced_sites(history).into_iter().map(|site| (site, Rate::default())));
    let remainder = history.total.without(blamed.keys().map(|site| &history.sites[site]));
    let trend = Trend::of(&remainder, history.iterations);
    let mut shape = judge.shape_of_remainder(&remainder, &trend, &blamed);
    if shape == Shape::Rising {
        let sites = judge.share_out(trend.rate(), &blamed);
        if sites.is_empty() && schedule.is_under_load {
            shape = Shape::Unclear;
        } else {
            rising.push(RisingSeries { sites, trend });
        }
    }

    let is_remainder_turnover = shape == Shape::Rising
        && rising.last().is_some_and(|series| turnover.may_explain(&series.trend));
    if turnover.explains_its_share(rising.iter().map(|series| &series.trend)) {
        rising.retain(|series| !turnover.may_explain(&series.trend));
        shape = if is_remainder_turnover { Shape::Flat } else { shape };
    }

    let seen = judge.growth_seen(&rising);
    if judge.is_clean(&seen, &rising, shape) {
        return judge.clean_if_long_enough(seen);
    }
    if shape == Shape::Rising && judge.is_due_to_plateaued_sites(&remainder) {
        rising.pop();
    }
    rising.retain(|series| !turnover.may_explain(&series.trend));
    judge
        .leak_by_trend(rising)
        .or_else(|| judge.leak_by_lost_blocks(&seen))
        .or_else(|| judge.leak_by_last_scan(&seen))
        .unwrap_or_else(|| judge.open_or_undecided(seen))
}

/// A series that keeps gaining, and the sites to blame for it.
struct RisingSeries<'a> {
    trend: Trend<'a>,
    sites: BTreeMap<SiteId, Rate>,
}

/// The shape of the total without the sites that rise by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Flat,
    Rising,
    /// It is too early to call it either.
    Unclear,
}

/// The inputs that all parts of one verdict share.
struct Judge<'a> {
    history: &'a History,
    /// The latest iteration.
    last: Iteration,
    budget: Bytes,
    schedule: Schedule,
    deadline: Deadline,
}

impl Judge<'_> {
    /// Whether more iterations can be had.
    fn can_go_on(&self) -> bool {
        self.deadline == Deadline::Ahead
    }

    fn fits_budget(&self, growth: &Growth) -> bool {
        self.budget > Bytes(0) && growth.total().bytes <= self.budget.0 as f64
    }

    fn shape_of_remainder(
        &self,
        remainder: &Series,
        trend: &Trend,
        blamed: &BTreeMap<SiteId, Rate>,
    ) -> Shape {
        // Blocks that nothing writes to hide no growth, so they count as nothing kept.
        let is_untouched = self.history.is_untouched_for(self.schedule.still - 1)
            && (self.last >= self.schedule.still || !self.can_go_on());
        let is_empty = self.schedule.empty.is_some_and(|needed| self.last >= needed);
        let is_churn = || {
            self.last >= 2 * self.schedule.still
                && churn::is_churn(self.history, trend, |site| !blamed.contains_key(&site))
        };
        let is_noise = || {
            let mut others =
                self.history.sites.iter().filter(|(site, _)| !blamed.contains_key(site));
            self.last >= if self.can_go_on() { self.schedule.noisy } else { 2 * STILL }
                && trend.is_noise()
                && !others.any(|(_, series)| self.may_hide_a_leak(series))
        };
        // A watch cannot go on until chance has given the noise the shape that is asked of it.
        let is_within_band = || {
            let mut others =
                self.history.sites.iter().filter(|(site, _)| !blamed.contains_key(site));
            let turnover = Turnover::of(self.history);
            let climbs = |series| {
                let trend = Trend::of(series, self.last);
                trend.climbs_late() && !turnover.may_explain(&trend)
            };
            self.schedule.is_under_load
                && self.last >= EARLIEST_STEADY
                && (!trend.is_rising() || self.share_out(trend.rate(), blamed).is_empty())
                && (trend.ends_within_its_band() || turnover.is_under_way())
                && !others.any(|(_, series)| climbs(series))
        };
        let is_flat =
            if self.schedule.is_under_load { is_within_band() } else { is_noise() || is_churn() };
        if is_empty || is_untouched || self.stands_still(remainder, trend) || is_flat {
            Shape::Flat
        } else if trend.is_rising() {
            Shape::Rising
        } else {
            Shape::Unclear
        }
    }

    /// Whether a site's noise leaves room for a leak. With no more iterations to come, less proof will do.
    fn may_hide_a_leak(&self, series: &Series) -> bool {
        let trend = Trend::of(series, self.last);
        trend.may_hide_a_leak() && (self.can_go_on() || !trend.had_fewer_blocks_than_iterations())
    }

    /// Whether a series has stood still for long enough to pass.
    fn stands_still(&self, series: &Series, trend: &Trend) -> bool {
        let schedule = self.schedule;
        let has_plateaued = self.last >= schedule.still
            && trend.still_for() + 1 >= schedule.still
            && trend.has_plateaued();
        let kept_nothing = series.segments().is_empty();
        let has_paused = trend.still_for() >= schedule.still_at_last && !trend.is_rising();
        has_plateaued || (!self.can_go_on() && (kept_nothing || has_paused))
    }

    /// Returns all that grows so far: the rising series, and blocks whose spare capacity fills.
    fn growth_seen(&self, rising: &[RisingSeries]) -> Growth {
        let (mut sites, filling) = (sites_of(rising), filling_sites(self.history));
        let is_filling = !filling.is_empty();
        for (site, rate) in filling {
            sites.entry(site).or_insert(rate);
        }
        let mut seen = Growth { sites, ..Growth::default() };
        if self.last >= EARLIEST_STEADY && !self.fits_budget(&seen) {
            seen.is_steady = rising.iter().any(|series| series.trend.is_steady());
            seen.is_filling = is_filling;
        }
        seen
    }

    /// Divides `rate` among the sites, other than `blamed`, that gained in the second half of the run.
    fn share_out(&self, rate: Rate, blamed: &BTreeMap<SiteId, Rate>) -> BTreeMap<SiteId, Rate> {
        let others = self.history.sites.iter().filter(|(site, _)| !blamed.contains_key(site));
        let middle = self.last.div_ceil(2);
        let gain = |series: &Series| {
            // Under load, the latest sample also has the requests that are in flight.
            let end = if self.schedule.is_under_load {
                series.floor().at(self.last - self.last / 8)
            } else {
                series.last()
            };
            (end - series.at(middle)).weight() as f64
        };
        let gains: Vec<(SiteId, f64)> = others
            .map(|(&site, series)| (site, gain(series)))
            .filter(|&(_, gain)| gain > 0.0)
            .collect();
        let sum: f64 = gains.iter().map(|&(_, gain)| gain).sum();
        gains.into_iter().map(|(site, gain)| (site, rate.times(gain / sum))).collect()
    }

    /// Returns the verdict on a history that is clean so far.
    fn clean_if_long_enough(&self, seen: Growth) -> GrowthVerdict {
        if self.can_go_on() && self.last < self.schedule.least.max(self.schedule.patience) {
            GrowthVerdict::Open(seen)
        } else if self.last < self.schedule.least {
            GrowthVerdict::Undecided(Growth::default(), Cause::TooSlow)
        } else {
            GrowthVerdict::Clean(seen)
        }
    }

    /// Whether nothing grows, or all that grows can be trusted to stay within the budget.
    fn is_clean(&self, seen: &Growth, rising: &[RisingSeries], remainder: Shape) -> bool {
        let has_no_growth =
            remainder == Shape::Flat && seen.sites.is_empty() && !self.may_be_filling();
        has_no_growth || (remainder != Shape::Unclear && self.stays_within_budget(seen, rising))
    }

    /// Whether a recent write to a new place is worth more iterations. A container that gains an
    /// element now and then shows at first only by such writes.
    fn may_be_filling(&self) -> bool {
        self.can_go_on()
            && self.schedule.is_thorough
            && self.last < self.schedule.noisy
            && self.history.last_written().is_some_and(|at| self.last - at < self.schedule.still)
    }

    fn stays_within_budget(&self, seen: &Growth, rising: &[RisingSeries]) -> bool {
        let needed = if self.can_go_on() { self.schedule.noisy } else { STILL };
        self.fits_budget(seen)
            && self.last >= needed
            && !rising.iter().any(|series| series.trend.is_accelerating())
    }

    /// Whether the remainder rises only through sites that have since plateaued. A cache that has
    /// just filled does not rise itself, but in a sum other sites' noise hides that it has stopped.
    fn is_due_to_plateaued_sites(&self, remainder: &Series) -> bool {
        if self.deadline == Deadline::Exhausted {
            return false;
        }
        let sites = self.history.sites.values();
        let plateaued = sites.filter(|series| Trend::of(series, self.last).has_plateaued());
        !Trend::of(&remainder.without(plateaued), self.last).is_rising()
    }

    /// Returns a leak if the steady series are over the budget, and one has risen for long enough.
    fn leak_by_trend(&self, mut rising: Vec<RisingSeries>) -> Option<GrowthVerdict> {
        if self.deadline != Deadline::Exhausted {
            rising.retain(|series| series.trend.is_steady());
        }
        let evidence = rising.iter().filter_map(|series| self.evidence(series)).max()?;
        self.leak_if_over_budget(sites_of(&rising), evidence)
    }

    /// Returns the evidence that a rising series is a leak, if there is enough yet.
    fn evidence(&self, series: &RisingSeries) -> Option<Evidence> {
        let (last, schedule) = (self.last, self.schedule);
        let is_beyond_a_cache = outgrew_a_cache(&series.trend) || self.outgrew_its_reserve(series);
        let is_beyond_a_pool = last >= EARLIEST_STEADY
            && schedule.largest_pool.is_some_and(|most| series.trend.lasting_gain() > most);
        if last >= schedule.long_proof
            || (last >= schedule.proof && is_beyond_a_cache)
            || is_beyond_a_pool
        {
            return Some(Evidence::Conclusive);
        }
        let goes_on = !series.trend.is_doubling()
            || series.sites.keys().any(|&site| self.history.was_just_written(site));
        let is_enough = match self.deadline {
            // How far a check gets in its time depends on the machine, and a failure must not.
            Deadline::Ahead | Deadline::OutOfTime(_) => false,
            Deadline::Reached => last >= schedule.last_resort && goes_on,
            Deadline::Exhausted => last >= STILL,
        };
        is_enough.then_some(Evidence::UntilTheEnd)
    }

    /// Whether a container that began with spare capacity has gained an entry in every iteration,
    /// for longer than a cache can. Its few doublings do not show how many entries it has.
    fn outgrew_its_reserve(&self, series: &RisingSeries) -> bool {
        let Some(pace) = series.trend.doubling_pace() else { return false };
        let mut at_first =
            series.sites.keys().filter_map(|&site| self.history.filling_at_first(site));
        late_doublings(&series.trend) >= 2 && at_first.any(|written| written <= pace.bytes * 1.1)
    }

    /// Returns a leak if the time is up, and a scan has found the blocks of steady sites to be lost.
    fn leak_by_last_scan(&self, seen: &Growth) -> Option<GrowthVerdict> {
        let mut sites = seen.sites.clone();
        sites.retain(|&site, _| {
            self.history.is_mostly_lost(site)
                && Trend::of(&self.history.sites[&site], self.last).is_steady()
        });
        if self.can_go_on() || self.last < self.schedule.last_resort || sites.is_empty() {
            return None;
        }
        self.leak_if_over_budget(sites, Evidence::Lost)
    }

    /// Returns a leak if scan after scan has found more lost blocks, beyond the budget.
    fn leak_by_lost_blocks(&self, seen: &Growth) -> Option<GrowthVerdict> {
        let scans = if self.can_go_on() { LOSING_SCANS } else { LOSING_SCANS - 1 };
        let sites = self.history.steady_losses(scans)?;
        // What else grows may be a second leak, or a cache that holds these by disguised pointers.
        let awaits_others =
            self.schedule.is_thorough && seen.sites.keys().any(|site| !sites.contains_key(site));
        if self.can_go_on() && (self.last < self.schedule.lost_proof || awaits_others) {
            return None;
        }
        self.leak_if_over_budget(sites, Evidence::Lost)
    }

    fn leak_if_over_budget(
        &self,
        sites: BTreeMap<SiteId, Rate>,
        evidence: Evidence,
    ) -> Option<GrowthVerdict> {
        let growth = Growth { sites, ..Growth::default() };
        if self.fits_budget(&growth) { None } else { Some(GrowthVerdict::Leak(growth, evidence)) }
    }

    /// Returns the verdict on a history that is neither clean nor a leak.
    fn open_or_undecided(&self, seen: Growth) -> GrowthVerdict {
        if self.can_go_on() {
            GrowthVerdict::Open(seen)
        } else if seen.sites.is_empty() {
            GrowthVerdict::Undecided(gains_so_far(self.history), Cause::TooSlow)
        } else {
            GrowthVerdict::Undecided(seen, Cause::StillGrowing)
        }
    }
}

/// Returns the series of each site that rises by itself.
fn rising_sites(history: &History) -> Vec<RisingSeries<'_>> {
    let mut rising = Vec::new();
    for (&site, series) in &history.sites {
        let trend = Trend::of(series, history.iterations);
        if trend.is_rising() || (history.was_just_written(site) && trend.doubling_pace().is_some())
        {
            rising.push(RisingSeries { sites: [(site, trend.rate())].into(), trend });
        }
    }
    rising
}

/// Returns the sites of containers whose spare capacity is being used up.
fn filling_sites(history: &History) -> BTreeMap<SiteId, Rate> {
    let mut sites = BTreeMap::new();
    for (site, bytes) in history.filling() {
        sites.insert(site, Rate { bytes, blocks: 0.0 });
    }
    // The block of a container that has just doubled is too new to show by itself how it fills.
    for (&site, series) in history.sites.iter().filter(|&(&site, _)| history.was_just_written(site))
    {
        if let [.., full, doubled] = series.segments()
            && doubled.from > history.iterations / 2
            && (full.amount.blocks, doubled.amount.blocks) == (1, 1)
            && Trend::of(series, history.iterations).is_doubling()
        {
            let bytes = full.amount.per(doubled.from - 1).bytes;
            sites.entry(site).or_insert(Rate { bytes, blocks: 0.0 });
        }
    }
    sites
}

fn sites_of(rising: &[RisingSeries]) -> BTreeMap<SiteId, Rate> {
    rising.iter().flat_map(|series| series.sites.clone()).collect()
}

/// Whether a series has gained, or has doubled, more often than a bounded cache can.
fn outgrew_a_cache(trend: &Trend) -> bool {
    // A full cache whose entries differ in size gains a few times more, by chance.
    let gains = trend.lasting_gains();
    // A container that grows by half each time needs more than that number of steps.
    let has_doubled_enough = trend.doublings().len() > DOUBLINGS_PAST_A_CACHE
        && trend.factor_since_first_doubling() >= (CACHE_ENTRIES / 2) as f64;
    (gains.all > CACHE_ENTRIES && gains.late > CACHE_ENTRIES / 8)
        || (has_doubled_enough && late_doublings(trend) >= 2)
}

/// Counts the doublings after a cache would have been full. A full hash table can have one, as its
/// entries are replaced.
fn late_doublings(trend: &Trend) -> usize {
    trend.doublings().into_iter().filter(|&at| at as usize > CACHE_ENTRIES).count()
}

/// Returns the best estimate of growth, for sites that need no verdict.
pub fn so_far(history: &History) -> Growth {
    let last = history.iterations;
    let mut growth = if last < STILL { gains_so_far(history) } else { Growth::default() };
    for (site, bytes) in history.filling() {
        growth.sites.insert(site, Rate { bytes, blocks: 0.0 });
    }
    growth.sites.extend(sites_of(&rising_sites(history)));
    growth
}

/// Returns what little a short run shows: the sites that hold more than after the first iteration.
fn gains_so_far(history: &History) -> Growth {
    let gains = history.sites.iter().map(|(&site, series)| (site, series.last() - series.at(1)));
    let gained = gains.filter(|(_, gain)| gain.weight() > 0);
    Growth {
        sites: gained.map(|(site, gain)| (site, gain.per(history.iterations - 1))).collect(),
        ..Growth::default()
    }
}

#[cfg(test)]
mod servers;
#[cfg(test)]
mod tests;
