//! Keeps when each sample was taken, and chooses those that are judged.
//!
//! A leak grows with a service's work, not with the clock. So samples in which it did little are
//! joined to the next, and a night without load does not look like a cache that is full.

use std::time::Duration;

use crate::model::units::Iteration;

/// At so many samples, every other one is dropped.
const MOST: usize = 1024;

/// With fewer busy samples than this, all are judged.
const FEWEST_BUSY: usize = 32;

#[derive(Default)]
pub struct Samples(Vec<Taken>);

#[derive(Clone, Copy)]
struct Taken {
    time: Duration,
    /// The allocations since the watch began.
    allocations: u64,
}

impl Samples {
    pub fn add(&mut self, time: Duration, allocations: u64) {
        self.0.push(Taken { time, allocations });
    }

    pub fn count(&self) -> Iteration {
        self.0.len() as Iteration
    }

    /// Drops every other sample if there are too many, and then returns the numbers of the rest.
    pub fn thin(&mut self) -> Option<Vec<Iteration>> {
        if self.0.len() <= MOST {
            return None;
        }
        let kept = Vec::from_iter((1..=self.count()).step_by(2));
        self.0 = self.0.iter().copied().step_by(2).collect();
        Some(kept)
    }

    pub fn has_work(&self) -> bool {
        self.0.first().map(|first| first.allocations) != self.0.last().map(|last| last.allocations)
    }

    /// Returns the numbers of the samples to judge, from the first to `last`.
    pub fn judged(&self, last: Iteration) -> Vec<Iteration> {
        let samples = &self.0[..last as usize];
        let mut work = Vec::from_iter(
            samples.windows(2).map(|pair| pair[1].allocations - pair[0].allocations),
        );
        work.sort_unstable();
        let least = work.get(work.len() * 9 / 10).map_or(0, |busy| busy / 3).max(1);
        let (mut kept, mut latest) = (Vec::new(), None);
        for (number, sample) in (1..).zip(samples) {
            if latest.is_none_or(|latest| sample.allocations - latest >= least) {
                kept.push(number);
                latest = Some(sample.allocations);
            }
        }
        if kept.len() < FEWEST_BUSY {
            return (1..=last).collect();
        }
        // What has come since the last busy sample is part of that one.
        kept.pop();
        kept.push(last);
        kept
    }

    /// Returns the time from the first sample to the one with a number.
    pub fn time_until(&self, last: Iteration) -> Duration {
        self.0[last as usize - 1].time - self.0[0].time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(work: impl Iterator<Item = u64>) -> Samples {
        let (mut samples, mut sum) = (Samples::default(), 0);
        for (second, allocations) in (0..).zip(work) {
            sum += allocations;
            samples.add(Duration::from_secs(second), sum);
        }
        samples
    }

    #[test]
    fn idle_samples_before_and_after_the_load_are_not_judged() {
        let load = |second| if (100..200).contains(&second) { 900 } else { 1 };
        let judged = samples((0..300).map(load)).judged(300);
        assert_eq!((judged.len(), &judged[..3], judged[100]), (101, &[1, 101, 102][..], 300));
    }

    #[test]
    fn a_process_without_load_has_all_its_samples_judged() {
        assert_eq!(samples((0..50).map(|_| 0)).judged(40), Vec::from_iter(1..=40));
    }

    #[test]
    fn thinning_keeps_the_first_sample_and_the_last() {
        let mut all = samples((0..=MOST).map(|_| 1));
        assert_eq!(all.thin().unwrap().last(), Some(&1025));
        assert_eq!((all.count(), all.time_until(513).as_secs(), all.thin()), (513, 1024, None));
    }
}
