//! Tests the verdict on made-up histories.
//!
//! Each case is a function from the iteration to the bytes that each site holds after it.

mod containers;
mod properties;
mod watches;

use std::time::Duration;

use super::*;
use crate::model::units::Amount;

struct Case {
    sites: Vec<Box<dyn Fn(i64) -> i64>>,
    /// The bytes of site 0 that have ever been written.
    written: Box<dyn Fn(i64) -> i64>,
    sees_all_writes: bool,
    /// The blocks of site 0, of 8 bytes each, that a scan finds lost.
    lost: fn(i64) -> i64,
    affordable: Iteration,
    most: Iteration,
    budget: u64,
}

fn case(site: impl Fn(i64) -> i64 + 'static) -> Case {
    Case {
        sites: vec![Box::new(site)],
        written: Box::new(|_| 0),
        sees_all_writes: false,
        lost: |_| 0,
        affordable: 16,
        most: 65_536,
        budget: 0,
    }
}

impl Case {
    fn and(mut self, site: impl Fn(i64) -> i64 + 'static) -> Self {
        self.sites.push(Box::new(site));
        self
    }

    fn writing(self, written: impl Fn(i64) -> i64 + 'static) -> Self {
        Self { written: Box::new(written), sees_all_writes: true, ..self }
    }

    fn slow(self, most: Iteration) -> Self {
        Self { affordable: 0, most, ..self }
    }

    /// Returns the verdict in words, and the iteration at which it came.
    fn run(&self) -> (String, Iteration) {
        let mut history = History::default();
        history.sees_all_writes = self.sees_all_writes;
        let mut looked_at = 1;
        for now in 1..=i64::from(self.most) {
            let change =
                |site: &dyn Fn(i64) -> i64| site(now) - if now == 1 { 0 } else { site(now - 1) };
            let changes = (0..).zip(&self.sites).map(|(id, site)| {
                (
                    SiteId(id),
                    Amount {
                        bytes: change(site),
                        blocks: if (self.lost)(99) > 0 { change(site) / 8 } else { 0 },
                    },
                )
            });
            history.record(changes);
            let deadline =
                if history.iterations == self.most { Deadline::Reached } else { Deadline::Ahead };
            if !is_checkpoint(history.iterations) && deadline == Deadline::Ahead {
                continue;
            }
            let written = (self.written)(now) - (self.written)(looked_at);
            let mut writes = BTreeMap::new();
            if written > 0 {
                writes.insert((SiteId(0), 0), written as u64);
            }
            history.record_first_writes(writes);
            looked_at = now;
            let blocks = (self.lost)(now);
            history.record_lost(&[(SiteId(0), Amount { bytes: blocks * 8, blocks })].into());
            let rates = |growth: Growth| {
                let rates = growth
                    .sites
                    .iter()
                    .map(|(site, rate)| format!(" {}:{:.0}", site.0, rate.bytes));
                rates.collect::<String>()
            };
            let verdict = match judge(
                &history,
                Bytes(self.budget),
                Schedule::for_test(self.affordable),
                deadline,
            ) {
                GrowthVerdict::Open(_) => continue,
                GrowthVerdict::Clean(growth) => format!("clean{}", rates(growth)),
                GrowthVerdict::Leak(growth, Evidence::Conclusive) => {
                    format!("leak{}", rates(growth))
                }
                GrowthVerdict::Leak(growth, Evidence::UntilTheEnd) => {
                    format!("leak until the end{}", rates(growth))
                }
                GrowthVerdict::Leak(growth, Evidence::Lost) => format!("lost{}", rates(growth)),
                GrowthVerdict::Undecided(growth, cause) => format!("{cause}{}", rates(growth)),
            };
            return (verdict, history.iterations);
        }
        panic!("no verdict at the last iteration");
    }

    #[track_caller]
    fn check(&self, expected: &str, within: Iteration) {
        let (verdict, iterations) = self.run();
        assert_eq!(verdict, expected, "after {iterations} iterations");
        assert!(iterations <= within, "took {iterations} iterations");
    }
}

fn noise(seed: i64, at: i64, below: i64) -> i64 {
    let mut bits = (at as u64 ^ (seed as u64) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((bits ^ bits >> 29) % below as u64) as i64
}

fn vector(length: i64, least: i64) -> i64 {
    (length.max(least) as u64).next_power_of_two() as i64 * 8
}

#[test]
fn lazy_initialisation_is_not_growth() {
    assert_eq!(case(|_| 4096).run(), ("clean".into(), 16));
    case(|at| 100 * at.min(3)).check("clean", 20);
}

#[test]
fn a_slow_test_passes_as_soon_as_it_can() {
    assert_eq!(case(|_| 0).slow(100).run(), ("clean".into(), 2));
    assert_eq!(case(|_| 4096).slow(100).run(), ("clean".into(), 5));
    case(|_| 0).slow(1).check("clean", 1);
}

#[test]
fn a_steady_leak_fails_with_its_exact_rate() {
    case(|at| 112 * at).check("leak 0:112", 2048);
    case(|at| 1_000_000 + at).check("leak 0:1", 2048);
}

#[test]
fn a_leak_with_rare_gains_fails() {
    for period in [2, 3, 7, 10, 16] {
        case(move |at| at / period * period * 5).check("leak 0:5", 16_384);
    }
}

#[test]
fn a_leak_that_falls_every_other_iteration_fails() {
    case(|at| 232 * at + at % 2 * 256).check("leak 0:232", 2560);
}

#[test]
fn a_doubling_vector_fails_with_the_size_of_its_element() {
    case(|at| vector(at, 4)).check("leak 0:8", 5120);
}

#[test]
fn spare_capacity_does_not_hide_a_leak() {
    case(|at| vector(at, 1024)).writing(|at| 8 * at).check("leak 0:8", 16_384);
    case(|_| 8 << 20).writing(|at| 8 * at).check("still-growing 0:8", 65_536);
}

#[test]
fn a_ring_passes_once_it_has_wrapped() {
    case(|_| 8000).writing(|at| 8 * at.min(1000)).check("clean", 1536);
}

#[test]
fn bounded_cache_is_not_growth() {
    for entries in [2, 10, 64, 128, 500, 999, 1000] {
        for period in [1, 2, 3, 8] {
            let length = move |at: i64| ((at + period - 1) / period).min(entries);
            case(move |at| 48 * length(at))
                .and(move |at| vector(length(at), 4))
                .check("clean", 32_768);
        }
    }
}

#[test]
fn a_cache_that_has_just_filled_is_not_blamed_for_the_noise_beside_it() {
    let cache = || case(|at| 24 * (at / 5).min(1000)).and(|at| noise(0, at, 100));
    let (verdict, _) = cache().slow(5120).run();
    assert_eq!(verdict, "still-growing 0:5");
}

#[test]
fn a_full_hash_table_may_double_once_more() {
    for late in [1100, 1800, 2200] {
        let table = move |at: i64| vector(at.min(1000) * 8 / 7, 4) * if at > late { 2 } else { 1 };
        case(table).and(|at| 48 * at.min(1000)).check("clean", 16_384);
    }
}

#[test]
fn deferred_reclamation_is_not_growth() {
    for period in [2, 64, 100, 1000] {
        case(move |at| 16 * (at % period)).check("clean", 16_384);
    }
}

#[test]
fn deferred_reclamation_does_not_hide_a_leak() {
    case(|at| 90 * (at % 100) + 10 * at).check("leak 0:10", 16_384);
}

#[test]
fn blocks_that_come_and_go_pass_in_a_slow_test_unless_they_could_hide_one_for_each_iteration() {
    let verdict = |least: i64| {
        let mut history = History::default();
        let blocks = |at: i64| if at == 0 { 0 } else { least + [0, 20, 10, 22][at as usize % 4] };
        for at in 1..=32 {
            let change = blocks(at) - blocks(at - 1);
            history.record([(SiteId(0), Amount { bytes: 64 * change, blocks: change })]);
        }
        let deadline = Deadline::OutOfTime(Duration::from_secs(30));
        judge(&history, Bytes(0), Schedule::for_test(0), deadline)
    };
    assert!(matches!(verdict(22), GrowthVerdict::Clean(_)));
    assert!(matches!(verdict(40), GrowthVerdict::Undecided(..)));
}

#[test]
fn noise_passes() {
    for seed in 0..20 {
        (1..20)
            .fold(case(|_| 0), |case, site| case.and(move |at| noise(seed * 100 + site, at, 5000)))
            .check("clean", 4096);
    }
}

#[test]
fn spikes_do_not_hide_a_small_leak() {
    for seed in 0..20 {
        let spikes = move |at| if noise(seed, at, 5) == 0 { 500_000 } else { 0 };
        case(move |at| 8 * at + spikes(at)).check("leak 0:8", 4096);
        case(|at| 8 * at).and(move |at| noise(seed, at, 500_000)).check("leak 0:8", 2048);
    }
}

#[test]
fn a_shrinking_cache_does_not_hide_a_leak() {
    case(|at| 24 * at).and(|at| 24 * (100_000 - at)).check("leak 0:24", 2048);
    case(|at| 24 * at).and(|at| 100 * (100_000 - at)).check("leak 0:24", 2048);
}

#[test]
fn a_cache_beside_a_leak_is_not_blamed() {
    case(|at| 100 * at.min(1000)).and(|at| at).check("leak 1:1", 2048);
}

#[test]
fn a_vector_that_two_lines_reallocate_in_turn_fails() {
    let held_by =
        |line: u32| move |at| if vector(at, 4).ilog2() % 2 == line { vector(at, 4) } else { 0 };
    let (verdict, _) = case(held_by(0)).and(held_by(1)).run();
    assert!(verdict == "leak 0:8" || verdict == "leak 1:8", "{verdict}");
}

#[test]
fn a_leak_that_moves_on_to_ever_new_sites_fails() {
    let stage = |index: i64| move |at: i64| 8 * (at - 64 * index).clamp(0, 64);
    let (verdict, at) = (1..40).fold(case(stage(0)), |case, index| case.and(stage(index))).run();
    assert_eq!((&verdict[..5], at), ("leak ", 2048));
}

#[test]
fn a_slow_leak_fails_if_it_was_steady_for_long_enough() {
    case(|at| 1000 * at).slow(256).check("leak until the end 0:1000", 256);
    case(|at| 1000 * at).slow(103).check("still-growing 0:1000", 103);
    case(|at| 1000 * at).slow(4).check("still-growing 0:1000", 4);
    case(|at| 1000 * at).slow(2).check("too-slow 0:1000", 2);
    case(|at| vector(at, 4)).writing(|at| 8 * at).slow(600).check("leak until the end 0:8", 600);
}

#[test]
fn a_slow_cache_passes_when_it_has_stood_still() {
    case(|at| 100 * at.min(96)).slow(100).check("clean", 100);
    case(|at| 100 * at.min(98)).slow(100).check("still-growing 0:100", 100);
    case(|at| vector(at.min(1000), 4)).slow(1020).check("still-growing 0:8", 1020);
}

#[test]
fn a_pause_in_a_staircase_is_not_standing_still() {
    case(|at| (at + 3) / 5 * 100).slow(101).check("still-growing 0:20", 101);
}

#[test]
fn growth_within_the_budget_passes() {
    Case { budget: 64, ..case(|at| 64 * at) }.check("clean 0:64", 128);
    Case { budget: 64, ..case(|at| 65 * at) }.check("leak 0:65", 2048);
    Case { budget: 64, ..case(|at| 40 * at).and(|at| 40 * at) }.check("leak 0:40 1:40", 2048);
    Case { budget: 64, ..case(|at| 500 * at.min(1000)) }.check("clean", 1024);
    let (verdict, _) = Case { budget: 64, ..case(|at| at * at / 10) }.run();
    assert!(verdict.starts_with("leak"), "{verdict}");
}

#[test]
fn lost_blocks_that_pile_up_need_few_iterations() {
    let losing = || Case { lost: |at| at, ..case(|at| 8 * at) };
    assert_eq!(losing().run(), ("lost 0:8".into(), 8));
    assert_eq!(losing().slow(100).run(), ("lost 0:8".into(), 4));
    assert_eq!(losing().slow(3).run(), ("lost 0:8".into(), 3));
    Case { budget: 8, ..losing() }.check("clean 0:8", 128);
    Case { lost: |_| 1, ..case(|at| 8 * at.min(100)) }.check("clean", 256);
}

#[test]
fn a_quick_test_that_loses_blocks_still_gets_a_verdict_on_its_other_sites() {
    let losing = || Case { lost: |at| at, ..case(|at| 8 * at) };
    losing().and(|at| 16 * at).check("leak 0:8 1:16", 2048);
    losing().and(|at| 16 * at.min(100)).check("lost 0:8", 256);
    losing().and(|at| 16 * at).slow(100).check("lost 0:8", 4);
}

#[test]
fn a_slow_test_passes_sooner_if_what_it_keeps_is_seen_to_be_untouched() {
    assert_eq!(case(|_| 64).slow(100).run(), ("clean".to_owned(), 5));
    assert_eq!(case(|_| 64).writing(|_| 8).slow(100).run(), ("clean".to_owned(), 2));
    assert_eq!(case(|_| 64).writing(|_| 8).run(), ("clean".to_owned(), 16));
    assert_eq!(case(|_| 4096).writing(|at| 8 * at).slow(100).run().0, "still-growing 0:8");
}

/// Returns the verdict on batches of up to `most` blocks, each of which replaces the one before. One
/// block of each stays if it `leaks`.
fn batches(
    seed: i64,
    most: i64,
    leaks: bool,
    affordable: Iteration,
    last: Iteration,
) -> GrowthVerdict {
    let mut history = History::default();
    loop {
        let at = i64::from(history.iterations) + 1;
        let blocks = noise(seed, at, most) + if leaks { at } else { 1 };
        history.record([(SiteId(0), Amount { bytes: 32 * blocks, blocks } - history.total.last())]);
        let deadline = if history.iterations == last { Deadline::Reached } else { Deadline::Ahead };
        if is_checkpoint(history.iterations) || deadline != Deadline::Ahead {
            match judge(&history, Bytes(0), Schedule::for_test(affordable), deadline) {
                GrowthVerdict::Open(_) => {}
                verdict => return verdict,
            }
        }
    }
}

#[test]
fn batches_of_random_size_hide_no_leak_of_a_block_per_iteration() {
    for (seed, (most, affordable)) in (0..40).zip([(100, 2), (1000, 16)].into_iter().cycle()) {
        let leaking = batches(seed, most, true, affordable, 200);
        assert!(!matches!(leaking, GrowthVerdict::Clean(_)), "seed {seed}");
        let clean = batches(seed, most, false, affordable, 65_536);
        assert!(matches!(clean, GrowthVerdict::Clean(_)), "seed {seed}: {clean:?}");
    }
}

#[test]
fn a_pass_waits_for_a_pool_to_drain_and_for_iterations_that_differ() {
    let mut history = History::default();
    history.record([(SiteId(0), Amount { bytes: 32 << 12, blocks: 32 })]);
    let patience = |history: &History, affordable| {
        Schedule::for_test(affordable).with_patience_for(history, affordable).patience
    };
    assert_eq!((patience(&history, 500), patience(&history, 20)), (48, 20));
    history.iterations_differ = true;
    assert_eq!(patience(&history, 500), 128);
}

#[test]
fn a_test_that_keeps_nothing_needs_fewer_iterations_the_slower_it_is() {
    let needed = |milliseconds, needs_repeat| {
        let fastest = Duration::from_millis(milliseconds);
        let affordable = AFFORDABLE.div_duration_f64(fastest) as Iteration;
        Schedule::for_test(affordable).for_empty_test(fastest, needs_repeat).empty.unwrap()
    };
    assert_eq!([1, 10, 100, 300].map(|time| needed(time, false)), [16, 4, 2, 1]);
    assert_eq!(needed(300, true), 2);
}

#[test]
fn threads_fail_once_they_outnumber_any_pool() {
    let fails_at = |most: i64| {
        let mut history = History::default();
        (1..=1024).find(|&now| {
            let bytes = (4 * now).min(most) - (4 * (now - 1)).min(most);
            history.record([(SiteId(0), Amount { bytes, blocks: 0 })]);
            let schedule = Schedule::for_test(16).for_threads();
            is_checkpoint(history.iterations)
                && judge(&history, Bytes(0), schedule, Deadline::Ahead).is_leak()
        })
    };
    assert_eq!((fails_at(512), fails_at(i64::MAX)), (None, Some(160)));
}
