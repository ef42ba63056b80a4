//! Describes the shape of one series after a number of iterations.
//!
//! Every window is a fixed share of the run, so each question means the same after 8 iterations
//! as after 8,000.

use crate::model::series::{Segment, Series};
use crate::model::units::{Amount, Iteration, Rate};

/// A series has plateaued once it has stood still for more than this many of its longest pauses.
/// A container that doubles pauses for twice as long each time.
const PAUSES: Iteration = 3;

/// The least ratio between the gains of a leak in two spans, the second twice as long as the first.
/// A leak gains twice as much in it, and a cache that is filling up gains less.
const LEAST_RATIO: f64 = 1.5;

/// Growth by this factor at once counts as a doubling, since containers differ in their factors.
const LEAST_DOUBLING: f64 = 1.33;

/// The share of its former pace at which a container must have filled between its last doublings.
const LEAST_PACE: f64 = 0.75;

/// A container has stopped filling once it has taken this much longer than it should to double again.
const OVERDUE: f64 = 1.1;

/// So many of its lowest values tell whether noise hides a leak. By chance they do so wrongly once in
/// 70,000 times.
const LOWEST: usize = 20;

/// With this many rises, the rate is the median of those between several pairs of them, since a
/// sample may have been taken before a server had finished its work.
const MANY_RISES: usize = 64;
const RATE_PAIRS: usize = 5;

/// A series, its floor, and the number of iterations that it has run for.
pub struct Trend<'a> {
    series: &'a Series,
    floor: Series,
    last: Iteration,
}

/// The numbers of iterations whose gain was never given back.
pub struct LastingGains {
    pub all: usize,
    /// The number in the second half of the run.
    pub late: usize,
}

impl<'a> Trend<'a> {
    pub fn of(series: &'a Series, last: Iteration) -> Self {
        Self { series, floor: series.floor(), last }
    }

    /// Returns the iterations since the last change. What the first iteration keeps is warm-up,
    /// not a change.
    pub fn still_for(&self) -> Iteration {
        self.last - self.series.segments().last().map_or(1, |segment| segment.from)
    }

    /// Whether the series has stopped changing, judged by the pauses that it has made before.
    pub fn has_plateaued(&self) -> bool {
        let (mut longest_pause, mut previous) = (0, 0);
        for segment in self.series.segments() {
            longest_pause = longest_pause.max(segment.from - previous);
            previous = segment.from;
        }
        self.still_for() > PAUSES.saturating_mul(longest_pause)
    }

    /// Whether the series goes down as well as up, its minimum is flat in two comparisons, and it
    /// does not end on a new high.
    pub fn is_noise(&self) -> bool {
        let last = self.last;
        let weights =
            |after, until| self.series.window(after, until).into_iter().map(|level| level.weight);
        let least = |after, until| weights(after, until).min();
        let minima = [least(last / 8, last / 4), least(last / 4, last / 2), least(last / 2, last)];
        let high = weights(0, last / 2).max();
        self.series.changes().any(|(at, by)| at > last / 4 && by.weight() <= 0)
            && minima[1] <= minima[0]
            && minima[2] <= minima[1]
            && least(last - last / 4, last) <= high
    }

    pub fn has_fallen(&self) -> bool {
        self.series.changes().any(|(_, by)| by.weight() < 0)
    }

    /// Whether the series has fallen, in the second half of the run, as far as to an earlier low. The
    /// first iteration counts as one.
    pub fn returns_to_a_low(&self) -> bool {
        let mut highest_low = self.series.at(1).weight();
        let mut falling_to = None;
        for (at, by) in self.series.changes() {
            let weight = self.series.at(at).weight();
            if by.weight() >= 0 {
                highest_low = highest_low.max(falling_to.take().unwrap_or(0));
            } else if at > self.last / 2 && weight <= highest_low {
                return true;
            } else {
                falling_to = Some(weight);
            }
        }
        false
    }

    /// Whether the number of blocks goes up and down so much that a gain of one in each iteration
    /// would not show yet.
    pub fn may_hide_a_leak(&self) -> bool {
        if self.still_for() >= self.last / 2 {
            return false;
        }
        let blocks = |at: Iteration| (self.series.at(at).blocks, i64::from(at));
        let values = Vec::from_iter((self.last / 8 + 1..=self.last).map(blocks));
        let half = i64::from(self.last / 2);
        let counts = || values.iter().map(|&(blocks, _)| blocks);
        let range = counts().max().unwrap_or(0) - counts().min().unwrap_or(0);
        // Such a leak would have left at least one block for each iteration, and spread the values.
        if range < half / 2 || values.iter().any(|&(blocks, at)| at > half && blocks < at / 2) {
            return false;
        }
        // Less one block per iteration, a leak is level, and anything else is lowest at the end.
        let mut levelled = Vec::from_iter(values.iter().map(|&(blocks, at)| (blocks - at, at)));
        levelled.sort_unstable();
        levelled.len() < 2 * LOWEST || levelled[..LOWEST].iter().any(|&(_, at)| at <= half)
    }

    /// Whether there were at some time fewer blocks than iterations. That rules out a leak of one in
    /// each, though not one that is a little rarer or has begun late.
    pub fn had_fewer_blocks_than_iterations(&self) -> bool {
        (self.last / 2 + 1..=self.last).any(|at| self.series.at(at).blocks < i64::from(at))
    }

    /// Whether the series has gained for good in both of the last two spans, and may still be
    /// gaining.
    pub fn is_rising(&self) -> bool {
        let quarter = (self.last / 4).max(1);
        let [early, middle, end] =
            [quarter, self.last.div_ceil(2), self.last].map(|at| self.floor.at(at).weight());
        // The floor of mere noise rises now and then too, but not past the noise's own median.
        early < middle
            && middle < end
            && middle >= self.median(self.last / 8, quarter)
            && !self.has_plateaued()
    }

    /// Whether the series has lately been no higher than it has been a little earlier.
    pub fn ends_within_its_band(&self) -> bool {
        let last = self.last;
        self.floor.at(last - last / 8).weight() <= self.highest(last / 2, last - last / 4)
    }

    /// Whether the series has gained for good many times in its last quarter, beyond all it had before.
    pub fn climbs_late(&self) -> bool {
        const RISES: usize = 8;
        let (start, end) = (self.last - self.last / 4, self.last - self.last / 16);
        let rises =
            self.floor.segments().iter().filter(|segment| (start..end).contains(&segment.from));
        rises.count() >= RISES && self.floor.at(end).weight() > self.highest(0, start)
    }

    pub fn blocks_gained(&self) -> i64 {
        (self.series.last() - self.series.at(1)).blocks
    }

    /// Returns the blocks that it has gained in the second half of the run.
    pub fn blocks_gained_late(&self) -> i64 {
        (self.series.last() - self.series.at(self.last.div_ceil(2))).blocks
    }

    fn highest(&self, after: Iteration, until: Iteration) -> i64 {
        self.series.window(after, until).iter().map(|level| level.weight).max().unwrap_or(0)
    }

    /// Returns the median weight in the window `(after, until]`.
    fn median(&self, after: Iteration, until: Iteration) -> i64 {
        let mut levels = self.series.window(after, until);
        levels.sort_unstable();
        let mut counted = 0;
        for level in levels {
            counted += level.length;
            if counted * 2 >= until - after {
                return level.weight;
            }
        }
        0
    }

    /// Returns the last iteration whose floor can be trusted. Later ones have had little time to
    /// give anything back.
    fn horizon(&self) -> Iteration {
        self.last - self.last / 8
    }

    /// Returns the floor's gains over three spans, each twice as long as the one before.
    fn gains(&self) -> [f64; 3] {
        let level =
            |divisor: Iteration| self.floor.at((self.horizon() / divisor).max(1)).weight() as f64;
        [level(4) - level(8), level(2) - level(4), level(1) - level(2)]
    }

    /// Whether the series gains as much per iteration as it ever did.
    pub fn is_steady(&self) -> bool {
        if self.doubling_pace().is_some() {
            return true;
        }
        let [first, second, third] = self.gains();
        // A table that is resized, or a late collection, can make the middle span look too steep.
        let keeps_first_pace = third >= second && third >= first * 2.0 * LEAST_RATIO;
        first > 0.0
            && second >= first * LEAST_RATIO
            && (third >= second * LEAST_RATIO || keeps_first_pace)
    }

    /// Whether the series gains clearly more per iteration than it did before.
    pub fn is_accelerating(&self) -> bool {
        let [_, second, third] = self.gains();
        third > second * LEAST_RATIO * 2.0
    }

    /// Returns the weight that it has gained for good since the first iteration.
    pub fn lasting_gain(&self) -> i64 {
        (self.floor.at(self.horizon()) - self.floor.at(1)).weight()
    }

    /// Counts the iterations that gained for good. A cache has hardly more of them than it has
    /// entries.
    pub fn lasting_gains(&self) -> LastingGains {
        let until = |end| self.floor.segments().partition_point(|segment| segment.from <= end);
        let all = until(self.horizon());
        LastingGains { all, late: all - until(self.horizon() / 2) }
    }

    /// Returns the iterations at which the floor grew by a third or more, as a container does when
    /// it is full.
    pub fn doublings(&self) -> Vec<Iteration> {
        let is_doubling = |pair: &&[Segment]| {
            pair[1].amount.weight() as f64 >= pair[0].amount.weight() as f64 * LEAST_DOUBLING
        };
        self.floor.segments().windows(2).filter(is_doubling).map(|pair| pair[1].from).collect()
    }

    /// Returns how many times as high the floor is as it was after its first doubling.
    pub fn factor_since_first_doubling(&self) -> f64 {
        let first = self.doublings().first().map_or(self.last, |&at| at);
        self.floor.last().weight() as f64 / self.floor.at(first).weight().max(1) as f64
    }

    /// Whether the floor's latest rise was a doubling. Between doublings, only the contents show
    /// that growth goes on.
    pub fn is_doubling(&self) -> bool {
        let latest_rise = self.floor.segments().last().map(|segment| segment.from);
        self.doublings().last().is_some_and(|&at| Some(at) == latest_rise)
    }

    /// Returns the pace of a container that has kept it through its last doublings, and is not yet
    /// due for the next. Unlike the gains over spans, that does not depend on when the run ends.
    pub fn doubling_pace(&self) -> Option<Rate> {
        if !self.is_doubling() {
            return None;
        }
        // The container was full before each doubling. Before the first, it is taken to have been empty.
        let mut full = vec![(0, Amount::default())];
        full.extend(self.doublings().into_iter().map(|at| (at - 1, self.floor.at(at - 1))));
        let [.., first, second, third] = full[..] else { return None };
        let pace = |(from, before): (Iteration, Amount), (until, after): (Iteration, Amount)| {
            (after - before).per(until - from)
        };
        let (earlier, latest) = (pace(first, second), pace(second, third));
        let room = (self.floor.last() - third.1).bytes as f64;
        let is_overdue = f64::from(self.last - third.0) * latest.bytes > room * OVERDUE;
        (latest.bytes >= earlier.bytes * LEAST_PACE && !is_overdue).then_some(latest)
    }

    /// Returns the gain per iteration, measured from just before one rise of the floor to just
    /// before another. That is exact for regular rises, and gives the size of an element for a
    /// container that doubles.
    pub fn rate(&self) -> Rate {
        let (start, end) = ((self.horizon() / 4).max(1), self.horizon());
        let rises = self.floor.segments().iter().map(|segment| segment.from);
        let rises = Vec::from_iter(rises.filter(|&at| start < at && at <= end));
        if rises.len() < 2 {
            return self.doubling_pace().unwrap_or_else(|| {
                (self.floor.last() - self.floor.at(start)).per(self.last - start)
            });
        }
        let pairs = if rises.len() >= MANY_RISES { RATE_PAIRS } else { 1 };
        let mut rates = Vec::from_iter(rises.iter().zip(rises.iter().rev()).take(pairs).map(
            |(&first, &last)| {
                (self.floor.at(last - 1) - self.floor.at(first - 1)).per(last - first)
            },
        ));
        rates.sort_by(|a, b| a.bytes.total_cmp(&b.bytes));
        rates[pairs / 2]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_early_sample_does_not_change_the_rate() {
        for early in 2..400 {
            let mut series = Series::default();
            for at in 1..=400 {
                let blocks = i64::from(at) - i64::from(at == early);
                series.change(at, Amount { bytes: 53 * blocks, blocks } - series.last());
            }
            assert_eq!(
                Trend::of(&series, 400).rate(),
                Rate { bytes: 53.0, blocks: 1.0 },
                "{early}"
            );
        }
    }
}
