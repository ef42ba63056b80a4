//! A container whose first block comes from another site than those that replace it.

use fastrand::Rng;

use super::*;
use crate::fuzz::{pick, rounds};

#[derive(Clone, Copy, Debug)]
struct Container {
    reserved: i64,
    /// The entries that it has at the start.
    length: i64,
    /// It gains `burst` entries in every so many iterations.
    period: i64,
    burst: i64,
    /// It keeps no more entries than this.
    bound: i64,
    /// Its capacity grows by this many percent when it is full.
    percent: i64,
}

const LEAK: Container =
    Container { reserved: 4, length: 0, period: 1, burst: 1, bound: i64::MAX, percent: 100 };

impl Container {
    fn entries(self, at: i64) -> i64 {
        (self.length + at / self.period * self.burst).min(self.bound)
    }

    fn capacity(self, at: i64) -> i64 {
        let mut capacity = self.reserved.max(self.length);
        while capacity < self.entries(at) {
            capacity += (capacity * self.percent / 100).max(1);
        }
        capacity
    }

    /// Returns the first verdict when `most` iterations are allowed, and its iteration.
    fn judged(self, most: Iteration, affordable: Iteration) -> (GrowthVerdict, Iteration) {
        let (mut history, mut inspected) = (History::default(), 1);
        let site = |capacity| SiteId(u32::from(capacity != self.capacity(1)));
        let block = |capacity| Amount::block(8 * capacity as u64);
        history.record([(SiteId(0), block(self.capacity(1)))]);
        loop {
            let now = i64::from(history.iterations);
            let deadline =
                if history.iterations >= most { Deadline::Reached } else { Deadline::Ahead };
            if is_checkpoint(history.iterations) || deadline != Deadline::Ahead {
                // A block that is new since the last inspection has nothing to be compared with.
                let (capacity, written) =
                    (self.capacity(now), self.entries(now) - self.entries(inspected));
                let is_seen = written > 0 && capacity == self.capacity(inspected);
                let writes =
                    is_seen.then_some(((site(capacity), capacity as u64), 8 * written as u64));
                history.record_first_writes(writes.into_iter().collect());
                inspected = now;
                match judge(&history, Bytes(0), Schedule::for_test(affordable), deadline) {
                    GrowthVerdict::Open(_) => {}
                    verdict => return (verdict, history.iterations),
                }
            }
            let (old, new) = (self.capacity(now), self.capacity(now + 1));
            let moved = [(site(old), Amount::default() - block(old)), (site(new), block(new))];
            history.record(moved.into_iter().filter(|_| old != new));
        }
    }
}

#[test]
fn a_reserved_container_that_grows_for_ever_fails_with_the_size_of_its_element() {
    for (reserved, within) in [(256, 2560), (1024, 2560), (1792, 4096), (10_000, 20_480)] {
        let (verdict, at) = Container { reserved, ..LEAK }.judged(65_536, 16);
        assert!(verdict.is_leak() && at <= within, "{reserved}: {verdict:?} at {at}");
        assert_eq!(verdict.growth().sites.keys().collect::<Vec<_>>(), [&SiteId(1)]);
        assert_eq!(verdict.growth().total().bytes, 8.0, "{reserved}");
    }
}

#[test]
fn a_reserved_container_passes_at_no_limit() {
    for most in (250..400).step_by(3) {
        let (verdict, _) = Container { reserved: 256, ..LEAK }.judged(most, 0);
        assert!(!matches!(verdict, GrowthVerdict::Clean(_)), "{most}");
    }
}

#[test]
fn a_reserved_cache_never_fails() {
    rounds(30, |rng| {
        let (reserved, bound) = (pick(rng, &[4, 16, 100, 256, 1000]), rng.i64(1..=1000));
        let cache = Container {
            reserved,
            bound,
            period: rng.i64(1..=14),
            percent: pick(rng, &[50, 100]),
            ..LEAK
        };
        let (verdict, at) = cache.judged(65_536, pick(rng, &[0, 16]));
        assert!(!verdict.is_leak(), "{cache:?} at {at}");
    });
}

fn leak(rng: &mut Rng) -> Container {
    Container {
        reserved: pick(rng, &[4, 8, 100, 256]),
        length: pick(rng, &[0, 0, 3, 100]),
        burst: pick(rng, &[1, 1, 2, 10]),
        percent: pick(rng, &[50, 100, 100]),
        ..LEAK
    }
}

#[test]
fn more_iterations_never_turn_a_failure_into_anything_else() {
    rounds(20, |rng| {
        let (container, mut most, mut has_failed) = (leak(rng), 256, false);
        loop {
            let (verdict, at) = container.judged(most, 16);
            assert!(verdict.is_leak() || !has_failed, "{container:?} at {most}: {verdict:?}");
            has_failed = verdict.is_leak();
            if at < most {
                break assert!(has_failed, "{container:?} at {at}: {verdict:?}");
            }
            most += rng.u32(1..most / 4);
        }
    });
}
