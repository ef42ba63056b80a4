//! Stores what is live after each iteration, as the iterations at which it changes.

use std::collections::BTreeMap;

use super::units::{Amount, Iteration};

/// A part of a series: the amount from iteration `from` until the next segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub from: Iteration,
    pub amount: Amount,
}

/// The weight of a segment, and the number of its iterations that lie in some window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub weight: i64,
    pub length: Iteration,
}

/// An amount for each iteration. Nothing is live before the first segment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Series {
    segments: Vec<Segment>,
}

impl Series {
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// Adds a change at an iteration that is no earlier than the last.
    pub fn change(&mut self, at: Iteration, by: Amount) {
        let amount = self.last() + by;
        self.segments.pop_if(|segment| segment.from == at);
        if amount != self.last() {
            self.segments.push(Segment { from: at, amount });
        }
    }

    /// Whether the amount has changed since the first iteration.
    pub fn has_changed(&self) -> bool {
        self.segments.last().is_some_and(|segment| segment.from > 1)
    }

    /// Returns the amount after the latest iteration.
    pub fn last(&self) -> Amount {
        self.segments.last().map(|segment| segment.amount).unwrap_or_default()
    }

    /// Returns the amount after an iteration.
    pub fn at(&self, iteration: Iteration) -> Amount {
        let begun = self.segments.partition_point(|segment| segment.from <= iteration);
        begun.checked_sub(1).map(|index| self.segments[index].amount).unwrap_or_default()
    }

    /// Returns each change in the amount, with the iteration that made it.
    pub fn changes(&self) -> impl Iterator<Item = (Iteration, Amount)> {
        let amounts = self.segments.iter().map(|segment| segment.amount);
        let before = std::iter::once(Amount::default()).chain(amounts);
        self.segments
            .iter()
            .zip(before)
            .map(|(segment, before)| (segment.from, segment.amount - before))
    }

    /// Returns the weights in the window `(after, until]`, in order.
    pub fn window(&self, after: Iteration, until: Iteration) -> Vec<Level> {
        let inside =
            &self.segments[self.segments.partition_point(|segment| segment.from <= after + 1)..];
        let mut current = Segment { from: after + 1, amount: self.at(after + 1) };
        let mut levels = Vec::new();
        for &segment in inside.iter().take_while(|segment| segment.from <= until) {
            levels.push(Level {
                weight: current.amount.weight(),
                length: segment.from - current.from,
            });
            current = segment;
        }
        let length = (until + 1).saturating_sub(current.from);
        levels.push(Level { weight: current.amount.weight(), length });
        levels
    }

    /// Returns what was never given back: at each iteration, the least of it and all later ones.
    /// Spikes and anything freed late, however late, have no effect on it.
    pub fn floor(&self) -> Self {
        let mut segments: Vec<Segment> = Vec::new();
        for &segment in &self.segments {
            let mut from = segment.from;
            while let Some(higher) =
                segments.pop_if(|kept| kept.amount.weight() >= segment.amount.weight())
            {
                from = higher.from;
            }
            if segment.amount.weight() > 0 {
                segments.push(Segment { from, ..segment });
            }
        }
        Self { segments }
    }

    /// Returns the series with only some of its iterations, numbered anew.
    pub fn only_at(&self, kept: &[Iteration]) -> Self {
        let mut series = Self::default();
        for (at, by) in self.changes() {
            let index = kept.partition_point(|&iteration| iteration < at);
            if index < kept.len() {
                series.change(index as Iteration + 1, by);
            }
        }
        series
    }

    /// Returns the sum of two series.
    pub fn with(&self, other: &Self) -> Self {
        let mut changes = Vec::from_iter(self.changes().chain(other.changes()));
        changes.sort_by_key(|&(at, _)| at);
        let mut sum = Self::default();
        for (at, by) in changes {
            sum.change(at, by);
        }
        sum
    }

    /// Returns this series minus some others.
    pub fn without<'a>(&self, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut changes: BTreeMap<Iteration, Amount> = self.changes().collect();
        for (at, by) in parts.into_iter().flat_map(Self::changes) {
            *changes.entry(at).or_default() += Amount::default() - by;
        }
        let mut rest = Self::default();
        for (at, by) in changes {
            rest.change(at, by);
        }
        rest
    }

    /// Returns the live bytes at up to `points` evenly spaced iterations, the first and `last`
    /// among them.
    pub fn outline(&self, last: Iteration, points: Iteration) -> Vec<i64> {
        let points = points.min(last);
        let iteration = |point: Iteration| {
            1 + u64::from(point) * u64::from(last - 1) / u64::from((points - 1).max(1))
        };
        (0..points).map(|point| self.at(iteration(point) as Iteration).bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(bytes: &[i64]) -> Series {
        let mut series = Series::default();
        for (at, &bytes) in (1..).zip(bytes) {
            series.change(at, Amount { bytes, blocks: 0 } - series.last());
        }
        series
    }

    #[test]
    fn the_floor_ignores_what_is_given_back() {
        assert_eq!(series(&[5, 9, 2, 2, 8, 3, 7]).floor(), series(&[2, 2, 2, 2, 3, 3, 7]));
        assert_eq!(series(&[5, 0, 4]).floor(), series(&[0, 0, 4]));
    }

    #[test]
    fn a_window_leaves_out_its_start_and_includes_its_end() {
        let level = |weight, length| Level { weight, length };
        assert_eq!(series(&[1, 2, 2, 3, 4]).window(1, 4), [level(2, 2), level(3, 1)]);
        assert_eq!(series(&[0, 0, 7]).window(0, 6), [level(0, 2), level(7, 4)]);
    }

    #[test]
    fn parts_can_be_taken_out() {
        assert_eq!(series(&[3, 4, 5]).without([&series(&[1, 2, 3])]), series(&[2, 2, 2]));
    }
}
