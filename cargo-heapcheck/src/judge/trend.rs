//! Describes the shape of one series after a number of iterations.
//!
//! Every window is a fixed share of the run, so each question means the same after 8 iterations
//! as after 8,000.

use crate::model::series::{Segment, Series};
use crate::model::units::{Iteration, Rate};

/// A series has plateaued once it has stood still for more than this many of its longest pauses.
/// A container that doubles pauses for twice as long each time.
const PAUSES: Iteration = 3;

/// The least ratio between the gains of a leak in two spans, the second twice as long as the first.
/// A leak gains twice as much in it, and a cache that is filling up gains less.
const LEAST_RATIO: f64 = 1.5;

/// Growth by this factor at once counts as a doubling, since containers differ in their factors.
const LEAST_DOUBLING: f64 = 1.33;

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

    /// Whether the floor's latest rise was a doubling. Between doublings, only the contents show
    /// that growth goes on.
    pub fn is_doubling(&self) -> bool {
        let latest_rise = self.floor.segments().last().map(|segment| segment.from);
        self.doublings().last().is_some_and(|&at| Some(at) == latest_rise)
    }

    /// Returns the gain per iteration, measured from just before one rise of the floor to just
    /// before another. That is exact for regular rises, and gives the size of an element for a
    /// container that doubles.
    pub fn rate(&self) -> Rate {
        let (start, end) = ((self.horizon() / 4).max(1), self.horizon());
        let rises = self.floor.segments().iter().map(|segment| segment.from);
        let mut rises = rises.filter(|&at| start < at && at <= end);
        match (rises.next(), rises.next_back()) {
            (Some(first), Some(last)) => {
                (self.floor.at(last - 1) - self.floor.at(first - 1)).per(last - first)
            }
            _ => (self.floor.last() - self.floor.at(start)).per(self.last - start),
        }
    }
}
