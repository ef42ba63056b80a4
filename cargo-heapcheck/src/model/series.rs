//! What is live after each iteration, stored as the iterations at which it changes.

use std::collections::BTreeMap;

use super::units::{Amount, Iteration};

/// The amount from iteration `from` until the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub from: Iteration,
    pub amount: Amount,
}

/// Nothing is live before the first step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Series {
    steps: Vec<Step>,
}

impl Series {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Adds a change at an iteration that is no earlier than the last.
    pub fn change(&mut self, at: Iteration, by: Amount) {
        let amount = self.last() + by;
        self.steps.pop_if(|step| step.from == at);
        if amount != self.last() {
            self.steps.push(Step { from: at, amount });
        }
    }

    /// Whether the amount has changed since the first iteration.
    pub fn has_changed(&self) -> bool {
        self.steps.last().is_some_and(|step| step.from > 1)
    }

    pub fn last(&self) -> Amount {
        self.steps.last().map(|step| step.amount).unwrap_or_default()
    }

    pub fn at(&self, iteration: Iteration) -> Amount {
        let begun = self.steps.partition_point(|step| step.from <= iteration);
        begun.checked_sub(1).map(|index| self.steps[index].amount).unwrap_or_default()
    }

    pub fn changes(&self) -> impl Iterator<Item = (Iteration, Amount)> {
        let before =
            std::iter::once(Amount::default()).chain(self.steps.iter().map(|step| step.amount));
        self.steps.iter().zip(before).map(|(step, before)| (step.from, step.amount - before))
    }

    /// The weights in the window `(after, until]`, each with the number of iterations that have it.
    pub fn window(&self, after: Iteration, until: Iteration) -> Vec<(i64, Iteration)> {
        let inside = &self.steps[self.steps.partition_point(|step| step.from <= after + 1)..];
        let mut current = Step { from: after + 1, amount: self.at(after + 1) };
        let mut spans = Vec::new();
        for &step in inside.iter().take_while(|step| step.from <= until) {
            spans.push((current.amount.weight(), step.from - current.from));
            current = step;
        }
        spans.push((current.amount.weight(), (until + 1).saturating_sub(current.from)));
        spans
    }

    /// What was never given back: at each iteration, the least of it and all later ones.
    /// Spikes and anything freed late, however late, leave no mark on it.
    pub fn floor(&self) -> Self {
        let mut steps: Vec<Step> = Vec::new();
        for &step in &self.steps {
            let mut from = step.from;
            while let Some(higher) =
                steps.pop_if(|kept| kept.amount.weight() >= step.amount.weight())
            {
                from = higher.from;
            }
            if step.amount.weight() > 0 {
                steps.push(Step { from, ..step });
            }
        }
        Self { steps }
    }

    pub fn without<'a>(&self, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut changes: BTreeMap<Iteration, Amount> = self.changes().collect();
        for (at, by) in parts.into_iter().flat_map(Self::changes) {
            *changes.entry(at).or_default() += Amount::default() - by;
        }
        let mut rest = Self::default();
        changes.into_iter().for_each(|(at, by)| rest.change(at, by));
        rest
    }

    /// Live bytes at up to `points` evenly spaced iterations, the first and `last` among them.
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
        assert_eq!(series(&[1, 2, 2, 3, 4]).window(1, 4), [(2, 2), (3, 1)]);
        assert_eq!(series(&[0, 0, 7]).window(0, 6), [(0, 2), (7, 4)]);
    }

    #[test]
    fn parts_can_be_taken_out() {
        assert_eq!(series(&[3, 4, 5]).without([&series(&[1, 2, 3])]), series(&[2, 2, 2]));
    }
}
