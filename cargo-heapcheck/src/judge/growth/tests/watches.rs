//! Samples of a process under load, which never comes to rest.

use crate::judge::growth::{GrowthVerdict, Schedule, Turnover, judge};
use crate::model::history::History;
use crate::model::measurement::Deadline;
use crate::model::series::Series;
use crate::model::units::{Amount, Bytes, Iteration, SiteId};

const SAMPLES: Iteration = 600;

/// Twenty sites have requests in flight. One more has `kept` blocks, and `freed` older ones have gone.
fn verdict(seed: u64, kept: impl Fn(i64) -> i64, freed: impl Fn(i64) -> i64) -> GrowthVerdict {
    let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(seed));
    for at in 1..=i64::from(SAMPLES) {
        let in_flight = (1..=20).map(|site| (SiteId(site), random.i64(0..50)));
        let changes =
            Vec::from_iter(in_flight.chain([(SiteId(0), kept(at))]).map(|(site, blocks)| {
                let before =
                    history.sites.get(&site).map(|series| series.last()).unwrap_or_default();
                (site, Amount { bytes: blocks * 100, blocks } - before)
            }));
        history.record(changes);
        history.record_older_freed(freed(at));
    }
    judge(&history, Bytes(0), Schedule::for_watch(SAMPLES), Deadline::Reached)
}

fn is_clean(verdict: GrowthVerdict) -> bool {
    matches!(verdict, GrowthVerdict::Clean(_))
}

#[test]
fn noise_passes_and_a_leak_beneath_it_fails() {
    for seed in 0..50 {
        assert!(is_clean(verdict(seed, |at| at.min(40), |_| 0)), "{seed}");
        assert!(verdict(seed, |at| at / 10, |_| 0).is_leak(), "{seed}");
    }
}

#[test]
fn a_leak_that_begins_late_is_no_pass() {
    for seed in 0..20 {
        assert!(!is_clean(verdict(seed, |at| (at - 400).max(0), |_| 0)), "{seed}");
    }
}

#[test]
fn a_cache_that_replaces_older_entries_passes_and_a_faster_leak_does_not() {
    assert!(is_clean(verdict(1, |at| at * 10, |at| at * 10)));
    assert!(verdict(1, |at| at * 10, |at| at * 5).is_leak());
}

#[test]
fn resident_memory_tells_larger_blocks_from_replacements() {
    let is_outweighed = |block: i64, resident_gain: i64| {
        let (mut history, mut resident) = (History::default(), Series::default());
        for at in 1..=SAMPLES {
            history.record([(SiteId(0), Amount { bytes: 10 * block, blocks: 10 })]);
            history.record_older_freed(i64::from(at) * 20);
            resident.change(at, Amount { bytes: resident_gain, blocks: 0 });
        }
        Turnover::of(&history).is_outweighed(&history, &resident)
    };
    assert!(is_outweighed(1000, 9000));
    assert!(!is_outweighed(1000, 1000), "the older blocks were as large");
    assert!(!is_outweighed(10, 9000), "so little cannot be the cause");
}

#[test]
fn the_last_few_replacements_are_no_growth_and_hide_none() {
    let replaced = |at: i64| (20_000.0 * (1.0 - (-at as f64 / 32.0).exp())).round() as i64;
    for seed in 0..20 {
        assert!(is_clean(verdict(seed, replaced, replaced)), "{seed}");
        assert!(!is_clean(verdict(seed, |at| replaced(at) + at / 10, replaced)), "{seed}");
    }
}
