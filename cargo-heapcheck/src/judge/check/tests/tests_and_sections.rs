use insta::assert_snapshot;

use super::given::*;
use crate::judge::KnownLeaks;
use crate::judge::progress::Progress;
use crate::model::error::MeasureError;
use crate::model::measurement::Deadline::{Ahead, Exhausted, Reached};
use crate::model::measurement::{Repetition, StopReason};
use crate::model::settings::Denial;
use crate::model::units::Figure;
use crate::model::verdict::Verdict;

#[test]
fn a_test_that_keeps_nothing_passes() {
    assert_snapshot!(says(&test(decided(process("app", 16, 0), Ahead))), @"");
}

#[test]
fn steady_growth_fails_once_it_has_outlasted_a_cache() {
    assert_snapshot!(says(&test(decided(process("app", PROOF, 40), Ahead))), @"");
}

#[test]
fn growth_until_the_deadline_is_a_doubt_early_and_a_failure_late() {
    assert_snapshot!(says(&test(decided(process("app", 40, 40), Reached))), @"");
    assert_snapshot!(says(&test(decided(process("app", 300, 40), Reached))), @"");
    assert_snapshot!(says(&test(decided(process("app", 5, 1 << 29), Exhausted))), @"");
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
    assert_snapshot!(says(&test(decided(growing().with_budget(Figure::Growth, 64), Ahead))), @"");
    let given = Given::allowing("app::log_in");
    let assessment = given.assess(&test(decided(growing(), Ahead)));
    assert_eq!(given.rules.unused(&assessment.used), []);
    assert_snapshot!(words(given.conclude(assessment)), @"");
}

#[test]
fn an_entry_that_accepts_nothing_is_unused() {
    let given = Given::allowing("app::log_in");
    let assessment = given.assess(&test(decided(process("app", 16, 0), Ahead)));
    assert_eq!(given.rules.unused(&assessment.used).len(), 1);
}

#[test]
fn a_leak_of_resources_outranks_a_doubt_about_blocks() {
    let leaking = process("app", 300, 0).leaking_descriptors();
    assert_snapshot!(says(&test(decided(leaking, Reached))), @"");
    let early = process("app", 40, 0).leaking_descriptors();
    assert_snapshot!(says(&test(decided(early, Reached))), @"");
    let both = process("app", 40, 40).leaking_descriptors();
    assert_snapshot!(says(&test(decided(both, Reached))), @"");
}

#[test]
fn a_budget_may_be_used_up_but_not_passed_in_any_iteration() {
    let allocating = |values: &[f64]| {
        let process = process("app", 16, 0).with_budget(Figure::Allocated, 100).allocating(values);
        says(&test(decided(process, Ahead)))
    };
    assert_snapshot!(allocating(&[100.0, 0.0]), @"");
    assert_snapshot!(allocating(&[5.0, 101.0, 5.0]), @"");
}

#[test]
fn a_leak_gives_the_reason_before_a_budget_does() {
    let process = process("app", PROOF, 40).with_budget(Figure::Allocated, 10).allocating(&[40.0]);
    assert_snapshot!(says(&test(decided(process, Ahead))), @"");
}

#[test]
fn a_failed_iteration_is_an_error_a_doubt_or_a_failure() {
    let fails = |process, iteration, output| {
        says(&test(repetition(process, StopReason::Failed(failure(iteration, output)))))
    };
    assert_snapshot!(fails(process("app", 0, 0), 1, ""), @"");
    assert_snapshot!(fails(process("app", 1, 0).stopped(Reached), 2, ""), @"");
    assert_snapshot!(fails(process("app", 2, 0).stopped(Exhausted), 3, "Too many open files"), @"");
    assert_snapshot!(fails(process("app", 300, 40).stopped(Reached), 301, ""), @"");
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
    assert_snapshot!(denying(Denial::TooSlow), @"");
    assert_snapshot!(denying(Denial::CannotRepeat), @"");
    assert_snapshot!(denying(Denial::Lost), @"");
}

#[test]
fn another_tests_proof_fails_a_test_that_ran_out_of_time_at_the_same_sites() {
    let (given, stacks) = (Given::default(), stacks());
    let (policy, proved) = (given.policy(), process("app", PROOF, 40).stopped(Ahead));
    let cost = proved.checkpoint.as_ref().unwrap().cost;
    let outlook = Progress::new(&policy, &stacks, None).outlook(
        &proved.observed,
        &proved.budgets,
        Ahead,
        cost,
    );
    assert!(!outlook.goes_on());
    let mut known = KnownLeaks::default();
    known.add(outlook.proved_leak(&stacks, "tests::works").unwrap(), "app tests::quick");

    let slow = given.assess(&test(decided(process("app", 40, 40), Reached)));
    assert!(slow.awaits_other_checks());
    assert_snapshot!(words(slow.conclude(&known, &[])), @"");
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
    assert_snapshot!(says(&sections(vec![section(1, 16, 0), section(2, 40, 8)], 0, None)), @"");
    assert_snapshot!(says(&sections(vec![section(1, 40, 8), section(2, 300, 8)], 0, None)), @"");
}

#[test]
fn what_goes_wrong_around_sections_is_a_note_beside_a_leak() {
    let around =
        |bytes, overlaps, failure| says(&sections(vec![section(1, 300, bytes)], overlaps, failure));
    assert_snapshot!(around(0, 2, None), @"");
    assert_snapshot!(around(0, 0, Some(failure(1, ""))), @"");
    assert_snapshot!(around(8, 1, Some(failure(1, ""))), @"");
}
