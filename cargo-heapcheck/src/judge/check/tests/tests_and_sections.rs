use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use insta::assert_snapshot;

use super::given::*;
use crate::model::error::MeasureError;
use crate::model::failure::{Ending, TestFailure};
use crate::model::measurement::Deadline::{Ahead, Exhausted, Reached};
use crate::model::measurement::{Repetition, StopReason};
use crate::model::settings::Denial;
use crate::model::units::Figure;
use crate::model::verdict::Verdict;

#[test]
fn a_test_that_keeps_nothing_passes() {
    assert_snapshot!(says(&test(decided(process("app", 16, 0), Ahead))), @"Pass: does not grow");
}

#[test]
fn steady_growth_fails_once_it_has_outlasted_a_cache() {
    assert_snapshot!(says(&test(decided(process("app", PROOF, 40), Ahead))), @"Fail: grows by 40 B per iteration");
}

#[test]
fn growth_until_the_deadline_is_a_doubt_early_and_a_failure_late() {
    assert_snapshot!(says(&test(decided(process("app", 40, 40), Reached))), @"
    Inconclusive (still-growing): was still growing by 40 B per iteration at the limit of 40 iterations
    help: a leak and a cache that is filling up look alike this early; raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
    assert_snapshot!(says(&test(decided(process("app", 300, 40), Reached))), @"
    Fail: grows by 40 B per iteration
    help: it was still growing at the limit of 300 iterations; to rule out a cache that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
    assert_snapshot!(says(&test(decided(process("app", 5, 1 << 29), Exhausted))), @"
    Fail: grows by 512.0 MiB per iteration
    note: it was stopped after 5 iterations, having gained more than 1.0 GiB
    ");
}

#[test]
fn iterations_after_the_checkpoint_do_not_change_the_verdict() {
    let mut repetition = decided(process("app", 16, 0), Ahead);
    repetition.process.observed = process("app", 32, 40).observed;
    assert_eq!(Given::default().judge(&test(repetition)).decision().verdict, Verdict::Pass);
}

#[test]
fn accepted_growth_passes_and_says_why() {
    let growing = || process("app", 128, 40);
    assert_snapshot!(says(&test(decided(growing().with_budget(Figure::Growth, 64), Ahead))), @"Pass: grows by 40 B per iteration, within its budget of 64 B");
    let given = Given::allowing("app::log_in");
    let assessment = given.assess(&test(decided(growing(), Ahead)));
    assert_eq!(given.rules.unused(&assessment.used), []);
    assert_snapshot!(words(given.conclude(assessment)), @"Pass: grows by 40 B per iteration, which is allowed");
}

#[test]
fn an_entry_that_accepts_nothing_is_unused() {
    let given = Given::allowing("app::log_in");
    let assessment = given.assess(&test(decided(process("app", 16, 0), Ahead)));
    assert_eq!(given.rules.unused(&assessment.used).len(), 1);
}

#[test]
fn resources_get_the_same_rule_and_a_doubt_about_blocks_comes_first() {
    let leaking = process("app", 300, 0).leaking_descriptors();
    assert_snapshot!(says(&test(decided(leaking, Reached))), @"
    Fail: leaks 1 descriptor per iteration
    note: it was still growing at the limit of 300 iterations; to rule out a pool that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
    let early = process("app", 40, 0).leaking_descriptors();
    assert_snapshot!(says(&test(decided(early, Reached))), @"
    Inconclusive (still-growing): was still gaining 1 descriptor per iteration at the limit of 40 iterations
    help: a leak and a pool that is filling up look alike this early; raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
    let both = process("app", 40, 40).leaking_descriptors();
    assert_snapshot!(says(&test(decided(both, Reached))), @"
    Inconclusive (still-growing): was still growing by 40 B per iteration at the limit of 40 iterations
    help: a leak and a cache that is filling up look alike this early; raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
}

#[test]
fn a_budget_may_be_used_up_but_not_passed_in_any_iteration() {
    let allocating = |values: &[f64]| {
        let process = process("app", 16, 0).with_budget(Figure::Allocated, 100).allocating(values);
        says(&test(decided(process, Ahead)))
    };
    assert_snapshot!(allocating(&[100.0, 0.0]), @"Pass: does not grow");
    assert_snapshot!(allocating(&[5.0, 101.0, 5.0]), @"Fail: `allocated` is 101 B, over its budget of 100 B (heapcheck.toml:3)");
}

#[test]
fn a_leak_gives_the_reason_before_a_budget_does() {
    let process = process("app", PROOF, 40).with_budget(Figure::Allocated, 10).allocating(&[40.0]);
    assert_snapshot!(says(&test(decided(process, Ahead))), @"
    Fail: grows by 40 B per iteration
    finding: `allocated` is 40 B, over its budget of 10 B (heapcheck.toml:3)
    ");
}

#[test]
fn a_failed_iteration_is_an_error_a_doubt_or_a_failure() {
    let fails = |process, iteration, output| {
        says(&test(repetition(process, StopReason::Failed(failure(iteration, output)))))
    };
    assert_snapshot!(fails(process("app", 0, 0), 1, ""), @"
    Error: the test failed in its first iteration
    help: make it pass under `cargo test` when run alone; in heapcheck.toml, `serial = true` keeps other tests away and `skip` leaves it out
    ");
    assert_snapshot!(fails(process("app", 1, 0).stopped(Reached), 2, ""), @"Inconclusive (cannot-repeat): cannot repeat: it failed in iteration 2");
    assert_snapshot!(fails(process("app", 2, 0).stopped(Exhausted), 3, "Too many open files"), @"Fail: runs out of file descriptors: it failed in iteration 3");
    assert_snapshot!(fails(process("app", 300, 40).stopped(Reached), 301, ""), @"
    Fail: grows by 40 B per iteration
    note: it grew steadily until it failed in iteration 301
    ");
}

fn single_run() -> Repetition {
    let process = process("app", 1, 40).with_budget(Figure::Allocated, 100).allocating(&[40.0]);
    Repetition { first_losses: Some(vec![loss(40)]), ..repetition(process, StopReason::RanOnce) }
}

#[test]
fn lost_blocks_and_doubts_fail_only_where_they_are_denied() {
    let denying = |denial| {
        let mut given = Given::default();
        given.settings.deny = vec![denial];
        given.says(&test(single_run()))
    };
    assert_snapshot!(denying(Denial::TooSlow), @"
    Inconclusive (cannot-repeat): ran once, since it has `repeat = false`, so its growth is unknown; it is held to its budgets on one run
    finding: has lost 40 B in 1 block from src/lib.rs:21
    note: the figures are those of its first run, warm-up included
    ");
    assert_snapshot!(denying(Denial::CannotRepeat), @"
    Fail (cannot-repeat): ran once, since it has `repeat = false`, so its growth is unknown; it is held to its budgets on one run, and `cannot-repeat` is denied
    finding: has lost 40 B in 1 block from src/lib.rs:21
    note: the figures are those of its first run, warm-up included
    ");
    assert_snapshot!(denying(Denial::Lost), @"
    Fail (cannot-repeat): has lost 40 B in 1 block from src/lib.rs:21
    note: the figures are those of its first run, warm-up included
    ");
}

#[test]
fn running_out_of_time_is_never_a_failure() {
    assert_snapshot!(says(&test(decided(process("app", 1200, 40), OUT_OF_TIME))), @"
    Inconclusive (still-growing): was still growing by 40 B per iteration when its 30s ran out, after 1,200 iterations
    help: a leak and a cache that is filling up look alike this early; raise `time` in heapcheck.toml, or --time
    ");
    let opening = process("app", 1200, 0).leaking_descriptors();
    assert_snapshot!(says(&test(decided(opening, OUT_OF_TIME))), @"
    Inconclusive (still-growing): was still gaining 1 descriptor per iteration when its 30s ran out, after 1,200 iterations
    help: a leak and a pool that is filling up look alike this early; raise `time` in heapcheck.toml, or --time
    ");
}

#[test]
fn there_is_no_pass_before_the_least_iterations() {
    let mut given = Given::default();
    given.settings.min_iterations = 100;
    assert_snapshot!(given.says(&test(decided(process("app", 99, 0), OUT_OF_TIME))), @"
    Inconclusive (too-slow): had not reached its `min-iterations` of 100 when its 30s ran out, after 99 iterations
    help: raise `time` in heapcheck.toml, or --time
    ");
    assert_snapshot!(given.says(&test(decided(process("app", 100, 0), OUT_OF_TIME))), @"Pass: does not grow");
}

#[test]
fn a_kill_is_for_memory_only_if_the_test_had_gained_much() {
    let killed = |iterations, bytes, deadline| {
        let ending = Ending::Exited(ExitStatus::from_raw(9));
        let failure = TestFailure { ending, iteration: iterations + 1, output: String::new() };
        says(&test(repetition(
            process("app", iterations, bytes).stopped(deadline),
            StopReason::Failed(failure),
        )))
    };
    assert_snapshot!(killed(100, 4 << 20, Exhausted), @"
    Fail: grows by 4.0 MiB per iteration
    note: it grew steadily until it was killed by SIGKILL in iteration 101
    ");
    assert_snapshot!(killed(2, 200 << 20, Exhausted), @"Fail: runs out of memory: it was killed by SIGKILL in iteration 3");
    assert_snapshot!(killed(100, 40, Reached), @"Inconclusive (cannot-repeat): cannot repeat: it was killed by SIGKILL in iteration 101");
}

#[test]
fn missing_types_make_an_error_of_anything_but_a_failure() {
    let verdict = |repetition| {
        let given = Given::default();
        let mut assessment = given.assess(&test(repetition));
        assessment.invalidate(MeasureError::NoSymbols);
        given.conclude(assessment).decision().verdict
    };
    assert_eq!(verdict(decided(process("app", 16, 0), Ahead)), Verdict::Error);
    assert_eq!(verdict(decided(process("app", 300, 40), Reached)), Verdict::Fail);
}

fn section(line: u32, iterations: u32, bytes: u64) -> Repetition {
    decided(process(&format!("iterate at src/lib.rs:{line}"), iterations, bytes), Reached)
}

#[test]
fn the_gravest_section_gives_the_verdict() {
    assert_snapshot!(says(&sections(vec![section(1, 16, 0), section(2, 40, 8)], 0, None)), @"
    Inconclusive (still-growing): `iterate at src/lib.rs:2` was still growing by 8 B per iteration at the limit of 40 iterations
    help: a leak and a cache that is filling up look alike this early; raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
    assert_snapshot!(says(&sections(vec![section(1, 40, 8), section(2, 300, 8)], 0, None)), @"
    Fail: `iterate at src/lib.rs:2` grows by 8 B per iteration
    help: it was still growing at the limit of 300 iterations; to rule out a cache that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
}

#[test]
fn what_goes_wrong_around_sections_is_a_note_beside_a_leak() {
    let around =
        |bytes, overlaps, failure| says(&sections(vec![section(1, 300, bytes)], overlaps, failure));
    assert_snapshot!(around(0, 2, None), @"
    Inconclusive (cannot-repeat): 2 calls of `iterate` began during another, and so had no verdict
    help: make the calls one after the other
    ");
    assert_snapshot!(around(0, 0, Some(failure(1, ""))), @"
    Error: the test failed after `iterate at src/lib.rs:1`
    help: `cargo test` runs the closure three times; here it must hold for as many as a verdict takes
    ");
    assert_snapshot!(around(8, 1, Some(failure(1, ""))), @"
    Fail: `iterate at src/lib.rs:1` grows by 8 B per iteration
    note: 1 call of `iterate` began during another, and so had no verdict
    note: the test failed after `iterate at src/lib.rs:1`
    help: it was still growing at the limit of 300 iterations; to rule out a cache that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
}
