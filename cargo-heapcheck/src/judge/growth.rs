//! The growth verdict: whether a history is clean, is a leak, or needs more iterations.

use std::collections::BTreeMap;
use std::time::Duration;

use super::trend::Trend;
use crate::model::history::History;
use crate::model::measurement::Deadline;
use crate::model::series::Series;
use crate::model::units::{Bytes, Iteration, Rate, SiteId};
use crate::model::verdict::Cause;

/// What a clean test may take for the sake of a surer pass.
pub const AFFORDABLE: Duration = Duration::from_millis(160);

/// A check that has gained this many bytes is stopped before it takes the machine down.
pub const MOST_GAINED: i64 = 1 << 30;

/// A bounded cache of up to this many entries is never taken for a leak.
const CACHE_ENTRIES: usize = 1024;

/// Leaps that take a container from a few elements to several times [`CACHE_ENTRIES`].
const DOUBLINGS_PAST_A_CACHE: usize = 10;

/// Standing still for this long is a pass when no more iterations can be had.
const STILL: Iteration = 4;

/// Scans between which lost blocks must pile up, or one fewer when no more iterations can be had.
const LOSING_SCANS: usize = 4;

/// How many iterations each conclusion needs.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// To pass by standing still.
    pub still: Iteration,
    /// To pass by standing still, when no more iterations can be had.
    pub still_at_last: Iteration,
    /// To pass while going up and down, or while growing within the budget.
    pub noisy: Iteration,
    /// To fail, having gained more often than a cache has entries.
    pub proof: Iteration,
    /// To fail, however rare the gains.
    pub long_proof: Iteration,
    /// To fail when no more iterations can be had.
    pub last_resort: Iteration,
    /// To fail at sites that another check has shown to leak.
    pub second_proof: Iteration,
    /// To fail, having lost blocks in each.
    pub lost_proof: Iteration,
    /// Whether doubts are followed up, such as other sites that grow beside lost blocks.
    pub is_thorough: bool,
}

impl Schedule {
    /// For a test that can run `affordable` iterations without anyone minding.
    pub fn for_test(affordable: Iteration) -> Self {
        let still = affordable.clamp(2, 16);
        Self {
            still,
            still_at_last: STILL,
            noisy: still * 8,
            proof: 2048,
            long_proof: 16_384,
            last_resort: 256,
            second_proof: 32,
            lost_proof: still.clamp(LOSING_SCANS as Iteration, 8),
            is_thorough: still == 16,
        }
    }

    /// For a loop after `last` iterations. It has few, and a leak in a server can pause for dozens,
    /// so standing still counts as a share of the whole run.
    pub fn for_loop(last: Iteration) -> Self {
        Self {
            still: (last / 4).max(2),
            still_at_last: (last / 2).max(STILL),
            noisy: 2 * STILL,
            proof: 1280,
            last_resort: 192,
            lost_proof: Iteration::MAX,
            ..Self::for_test(0)
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GrowthVerdict {
    /// More iterations are needed. Never the answer after [`Deadline::Ahead`] has passed.
    Open(Growth),
    /// No growth, or none beyond the budget.
    Clean(Growth),
    Leak(Growth, Evidence),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// Blocks that nothing points to pile up. That says nothing of their site in another check.
    Lost,
    /// Steady for as long as could be run. A large cache would look the same.
    UntilTheEnd,
    /// Steady for longer than a cache can be.
    Conclusive,
}

/// What is gained per iteration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Growth {
    pub sites: BTreeMap<SiteId, Rate>,
    /// Whether it has been steady for long enough that another check's proof of the same sites
    /// settles it.
    pub awaits_proof: bool,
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

/// A series that keeps gaining, and the sites to blame for it.
struct Climber<'a> {
    trend: Trend<'a>,
    sites: BTreeMap<SiteId, Rate>,
}

pub fn judge(
    history: &History,
    budget: Bytes,
    schedule: Schedule,
    deadline: Deadline,
) -> GrowthVerdict {
    let last = history.iterations;
    let mut climbers: Vec<Climber> = Vec::new();
    for (&site, series) in &history.sites {
        let trend = Trend::of(series, last);
        if trend.is_climbing() {
            climbers.push(Climber { sites: [(site, trend.rate())].into(), trend });
        }
    }
    // Growth that moves from stack to stack shows only in what the climbing sites leave over.
    let rest = history.total.without(sites_of(&climbers).keys().map(|site| &history.sites[site]));
    let rest_trend = Trend::of(&rest, last);
    // Blocks that nothing writes to hide no growth, so they count as nothing kept.
    let is_inert =
        history.is_untouched() && (last >= schedule.still || deadline != Deadline::Ahead);
    let rest_is_quiet = is_inert || is_quiet(&rest, &rest_trend, last, schedule, deadline);
    let rest_climbs = !rest_is_quiet && rest_trend.is_climbing();
    if rest_climbs {
        let sites = share_out(rest_trend.rate(), history, &sites_of(&climbers));
        climbers.push(Climber { trend: rest_trend, sites });
    }

    let mut seen = sites_of(&climbers);
    for (site, bytes) in history.filling() {
        seen.entry(site).or_insert(Rate { bytes, blocks: 0.0 });
    }
    let awaits_proof = last >= if deadline == Deadline::Ahead { schedule.second_proof } else { 8 }
        && !climbers.is_empty()
        && climbers.iter().any(|climber| climber.trend.is_steady());
    let mut seen = Growth { sites: seen, awaits_proof };

    let fits = |growth: &Growth| budget > Bytes(0) && growth.total().bytes <= budget.0 as f64;
    seen.awaits_proof &= !fits(&seen);
    let within_budget = fits(&seen)
        && last >= if deadline == Deadline::Ahead { schedule.noisy } else { STILL }
        && !climbers.iter().any(|climber| climber.trend.is_accelerating());
    // A container that gains an element now and then shows at first only by such writes.
    let may_be_filling = deadline == Deadline::Ahead
        && schedule.is_thorough
        && last < schedule.noisy
        && history.last_written().is_some_and(|at| last - at < schedule.still);
    if (rest_is_quiet && seen.sites.is_empty() && !may_be_filling)
        || ((rest_is_quiet || rest_climbs) && within_budget)
    {
        return GrowthVerdict::Clean(seen);
    }

    if rest_climbs && deadline != Deadline::Exhausted && is_due_to_settled_sites(&rest, history) {
        climbers.pop();
    }
    climbers.retain(|climber| deadline == Deadline::Exhausted || climber.trend.is_steady());
    let leak = Growth { sites: sites_of(&climbers), awaits_proof: false };
    let evidence =
        climbers.iter().filter_map(|climber| evidence(climber, history, schedule, deadline)).max();
    match (evidence, deadline) {
        (Some(evidence), _) if !fits(&leak) => GrowthVerdict::Leak(leak, evidence),
        _ if let Some(lost) =
            piled_up(history, &seen, schedule, deadline).filter(|it| !fits(it)) =>
        {
            GrowthVerdict::Leak(lost, Evidence::Lost)
        }
        (_, Deadline::Ahead) => GrowthVerdict::Open(seen),
        _ if seen.sites.is_empty() => {
            GrowthVerdict::Undecided(gains_so_far(history), Cause::TooSlow)
        }
        _ => GrowthVerdict::Undecided(seen, Cause::StillGrowing),
    }
}

/// A cache that has just filled is no climber itself, and other sites' noise hides that it has stopped.
fn is_due_to_settled_sites(rest: &Series, history: &History) -> bool {
    let last = history.iterations;
    let settled = history.sites.values().filter(|series| Trend::of(series, last).has_settled());
    !Trend::of(&rest.without(settled), last).is_climbing()
}

fn piled_up(
    history: &History,
    seen: &Growth,
    schedule: Schedule,
    deadline: Deadline,
) -> Option<Growth> {
    let sites = history.piling(LOSING_SCANS - usize::from(deadline != Deadline::Ahead))?;
    // What else grows may be a second leak, or a cache that holds these blocks by disguised pointers.
    let awaits_others =
        schedule.is_thorough && seen.sites.keys().any(|site| !sites.contains_key(site));
    let is_due = deadline != Deadline::Ahead
        || (history.iterations >= schedule.lost_proof && !awaits_others);
    is_due.then_some(Growth { sites, awaits_proof: false })
}

fn sites_of(climbers: &[Climber]) -> BTreeMap<SiteId, Rate> {
    climbers.iter().flat_map(|climber| climber.sites.clone()).collect()
}

fn is_quiet(
    series: &Series,
    trend: &Trend,
    last: Iteration,
    schedule: Schedule,
    deadline: Deadline,
) -> bool {
    let kept_nothing = series.steps().is_empty();
    let stands_still =
        last >= schedule.still && trend.still_for() + 1 >= schedule.still && trend.has_settled();
    if deadline == Deadline::Ahead {
        return stands_still || (last >= schedule.noisy && trend.is_noise());
    }
    kept_nothing
        || stands_still
        || (trend.still_for() >= schedule.still_at_last && !trend.is_climbing())
        || (last >= 2 * STILL && trend.is_noise())
}

fn evidence(
    climber: &Climber,
    history: &History,
    schedule: Schedule,
    deadline: Deadline,
) -> Option<Evidence> {
    let (trend, last) = (&climber.trend, history.iterations);
    let doublings = trend.doublings();
    // A full hash table can double once more as its entries are replaced.
    let late_doublings = doublings.iter().filter(|&&at| at as usize > CACHE_ENTRIES).count();
    // A full cache whose entries differ in size gains a few times more, by chance.
    let (gains, late_gains) = trend.lasting_gains();
    let outgrew_a_cache = (gains > CACHE_ENTRIES && late_gains > CACHE_ENTRIES / 8)
        || (doublings.len() > DOUBLINGS_PAST_A_CACHE && late_doublings >= 2);
    if last >= schedule.long_proof || (last >= schedule.proof && outgrew_a_cache) {
        return Some(Evidence::Conclusive);
    }
    let goes_on =
        !trend.is_doubling() || climber.sites.keys().any(|&site| history.was_just_written(site));
    let is_enough = match deadline {
        Deadline::Ahead => false,
        Deadline::Reached => last >= schedule.last_resort && goes_on,
        Deadline::Exhausted => last >= STILL,
    };
    is_enough.then_some(Evidence::UntilTheEnd)
}

/// Divides `rate` among the sites, other than `blamed`, that gained in the second half of the run.
fn share_out(
    rate: Rate,
    history: &History,
    blamed: &BTreeMap<SiteId, Rate>,
) -> BTreeMap<SiteId, Rate> {
    let others = history.sites.iter().filter(|(site, _)| !blamed.contains_key(site));
    let gain = |series: &Series| {
        (series.last() - series.at(history.iterations.div_ceil(2))).weight() as f64
    };
    let gains: Vec<(SiteId, f64)> = others
        .map(|(&site, series)| (site, gain(series)))
        .filter(|&(_, gain)| gain > 0.0)
        .collect();
    let sum: f64 = gains.iter().map(|&(_, gain)| gain).sum();
    gains.into_iter().map(|(site, gain)| (site, rate.times(gain / sum))).collect()
}

/// The best estimate for sites that need no verdict.
pub fn so_far(history: &History) -> Growth {
    let last = history.iterations;
    let mut growth = if last < STILL { gains_so_far(history) } else { Growth::default() };
    for (site, bytes) in history.filling() {
        growth.sites.insert(site, Rate { bytes, blocks: 0.0 });
    }
    for (&site, series) in &history.sites {
        let trend = Trend::of(series, last);
        growth.sites.extend(trend.is_climbing().then(|| (site, trend.rate())));
    }
    growth
}

/// What little a short run shows: the sites that hold more than after the first iteration.
fn gains_so_far(history: &History) -> Growth {
    let gains = history.sites.iter().map(|(&site, series)| (site, series.last() - series.at(1)));
    let gained = gains.filter(|(_, gain)| gain.weight() > 0);
    Growth {
        sites: gained.map(|(site, gain)| (site, gain.per(history.iterations - 1))).collect(),
        awaits_proof: false,
    }
}

#[cfg(test)]
mod servers;
#[cfg(test)]
mod tests;
