//! The shapes that one series can have after a number of iterations.
//!
//! Every window is a fixed share of the run, so each question means the same after 8 iterations
//! as after 8,000.

use crate::model::series::{Series, Step};
use crate::model::units::{Iteration, Rate};

/// A series has settled once it has stood still for more than this many of its longest pauses.
/// A container that doubles pauses for twice as long each time.
const PAUSES: Iteration = 3;

/// Over a span twice as long, a leak gains twice as much. A cache that is filling up gains less.
const LEAST_RATIO: f64 = 1.5;

pub struct Trend<'a> {
    series: &'a Series,
    floor: Series,
    last: Iteration,
}

impl<'a> Trend<'a> {
    pub fn of(series: &'a Series, last: Iteration) -> Self {
        Self { series, floor: series.floor(), last }
    }

    /// Iterations since the last change. What the first iteration keeps is warm-up, not a change.
    pub fn still_for(&self) -> Iteration {
        self.last - self.series.steps().last().map_or(1, |step| step.from)
    }

    pub fn has_settled(&self) -> bool {
        let times = || self.series.steps().iter().map(|step| step.from);
        let pauses = times().zip(std::iter::once(0).chain(times())).map(|(at, before)| at - before);
        self.still_for() > PAUSES.saturating_mul(pauses.max().unwrap_or(0))
    }

    /// It goes down as well as up, its minimum is flat in two comparisons, and it does not end on
    /// a new high.
    pub fn is_noise(&self) -> bool {
        let last = self.last;
        let least = |after, until| {
            self.series.window(after, until).into_iter().map(|(weight, _)| weight).min()
        };
        let minima = [least(last / 8, last / 4), least(last / 4, last / 2), least(last / 2, last)];
        let high = self.series.window(0, last / 2).into_iter().map(|(weight, _)| weight).max();
        self.series.changes().any(|(at, by)| at > last / 4 && by.weight() <= 0)
            && minima[1] <= minima[0]
            && minima[2] <= minima[1]
            && least(last - last / 4, last) <= high
    }

    /// It has gained for good in both of the last two spans, and may still be gaining.
    pub fn is_climbing(&self) -> bool {
        let [early, middle, end] = [(self.last / 4).max(1), self.last.div_ceil(2), self.last]
            .map(|at| self.floor.at(at).weight());
        // The floor of mere noise steps up now and then too, but not past the noise's own middle.
        early < middle
            && middle < end
            && middle >= self.median(early_span(self.last))
            && !self.has_settled()
    }

    fn median(&self, (after, until): (Iteration, Iteration)) -> i64 {
        let mut spans = self.series.window(after, until);
        spans.sort_unstable();
        let mut counted = 0;
        let middle = spans.into_iter().find(|&(_, length)| {
            counted += length;
            counted * 2 >= until - after
        });
        middle.map_or(0, |(weight, _)| weight)
    }

    /// The last iteration whose floor means something: later ones have had little time to give back.
    fn horizon(&self) -> Iteration {
        self.last - self.last / 8
    }

    /// The floor's gains over three spans, each twice as long as the one before.
    fn gains(&self) -> [f64; 3] {
        let level =
            |divisor: Iteration| self.floor.at((self.horizon() / divisor).max(1)).weight() as f64;
        [level(4) - level(8), level(2) - level(4), level(1) - level(2)]
    }

    /// It gains as much per iteration as it ever did.
    pub fn is_steady(&self) -> bool {
        let [first, second, third] = self.gains();
        // A table that is resized, or a late collection, can make the middle span look too steep.
        let keeps_first_pace = third >= second && third >= first * 2.0 * LEAST_RATIO;
        first > 0.0
            && second >= first * LEAST_RATIO
            && (third >= second * LEAST_RATIO || keeps_first_pace)
    }

    pub fn is_accelerating(&self) -> bool {
        let [_, second, third] = self.gains();
        third > second * LEAST_RATIO * 2.0
    }

    /// The iterations that gained for good, in all and in the last span. A cache has hardly more of
    /// them than it has entries.
    pub fn lasting_gains(&self) -> (usize, usize) {
        let until = |end| self.floor.steps().partition_point(|step| step.from <= end);
        let all = until(self.horizon());
        (all, all - until(self.horizon() / 2))
    }

    /// The iterations at which it grew by a third or more, as a container does when it is full.
    pub fn doublings(&self) -> Vec<Iteration> {
        let is_doubling_step = |pair: &&[Step]| {
            pair[1].amount.weight() as f64 >= pair[0].amount.weight() as f64 * 1.33
        };
        self.floor.steps().windows(2).filter(is_doubling_step).map(|pair| pair[1].from).collect()
    }

    /// Whether it grows by rare doublings, between which only the contents show that it goes on.
    pub fn is_doubling(&self) -> bool {
        self.doublings()
            .last()
            .is_some_and(|&at| self.floor.steps().last().is_some_and(|step| step.from == at))
    }

    /// Measured from step to step, each taken just before it rises. That is exact for a
    /// staircase, and gives the size of an element for a container that doubles.
    pub fn rate(&self) -> Rate {
        let (start, end) = ((self.horizon() / 4).max(1), self.horizon());
        let mut rises =
            self.floor.steps().iter().map(|step| step.from).filter(|&at| start < at && at <= end);
        match (rises.next(), rises.next_back()) {
            (Some(first), Some(last)) => {
                (self.floor.at(last - 1) - self.floor.at(first - 1)).per(last - first)
            }
            _ => (self.floor.last() - self.floor.at(start)).per(self.last - start),
        }
    }
}

fn early_span(last: Iteration) -> (Iteration, Iteration) {
    (last / 8, (last / 4).max(1))
}
