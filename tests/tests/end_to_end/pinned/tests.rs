//! Tests that are repeated as a whole.

use super::pin;
use crate::command::{Heapcheck, findings, in_crates};

/// The tests of a fixture crate that `words` select.
pub fn tests(words: &str) -> Heapcheck {
    in_crates(&format!("test --test-threads 1 -p {words}"))
}

/// The same, with `entries` as the configuration. Time ends no test unless an entry says so.
pub fn configured(words: &str, entries: &str) -> Heapcheck {
    tests(words).config(&format!("defaults.time = '10min'\n{entries}"))
}

#[test]
fn growth_up_to_each_limit() {
    let entries = "test = [
        { match = '*', max-iterations = 300 },
        { match = '*for_ever', max-iterations = 65536 },
        { match = '*until_it_panics', max-iterations = 65536 },
        { match = '*early_limit', max-iterations = 100 },
        { match = '*spare_capacity', max-iterations = 100 },
        { match = '*denied', max-iterations = 100, deny = ['still-growing'] },
        { match = '*without_time', time = '0s' },
    ]";
    pin("tests-growing", configured("verdicts growing::", entries), 1);
}

#[test]
fn growth_that_is_allowed_or_has_a_budget() {
    let entries = "allow = [{ stack = ['verdicts::accepted::intern'], reason = 'interned' }]
    test = [
        { match = '*', max-iterations = 16 },
        { match = '*as_a_whole', allow = 'on purpose' },
        { match = '*a_budget*', growth = 40 },
        { match = '*for_live', live = 1000 },
        { match = '*lower_budget', growth = 39, max-iterations = 300 },
        { match = '*in_part', max-iterations = 300 },
    ]";
    pin("tests-accepted", configured("verdicts accepted::", entries), 1);
}

#[test]
fn budgets() {
    let entries = "test = [
        { match = '*within', live = 500, peak = 300, allocated = 300, allocations = 2 },
        { match = '*beyond', live = 499, peak = 299, allocated = 299, allocations = 1 },
        { match = '*one_run', peak = 800, repeat = false },
        { match = '*that_works', peak = 799 },
    ]";
    pin("tests-budgets", configured("verdicts --skip descriptor_ budgets::", entries), 1);
}

#[test]
fn budgets_for_types() {
    let entries = "test = [
        { match = '*grows_within', max-iterations = 16 },
        { match = '*grows_beyond', max-iterations = 300 },
    ]
    type = [
        { name = 'Box<u32>', growth = 4 },
        { name = 'Box<u64>', growth = 7 },
        { name = 'Box<[u16; 50]>', peak = 99 },
        { name = 'Flag', stack = ['verdicts::types::named_by_a_rule'], allocations = 0 },
    ]";
    pin("tests-types", configured("verdicts types::", entries), 1);
}

#[test]
fn tests_that_fail_by_themselves() {
    let entries = "test = [
        { match = '*hanging', timeout = '5s' },
        { match = '*denied', deny = ['cannot-repeat'] },
        { match = '*skipped', skip = 'needs a network' },
        { match = '*third_time', min-iterations = 3 },
        { match = '*descriptors', min-iterations = 3 },
    ]";
    pin("tests-failing", configured("verdicts failing::", entries), 1);
}

#[test]
fn descriptors() {
    let entries = "allow = [{ stack = ['verdicts::descriptors::allowed'], reason = 'a pool' }]
    test = [
        { match = '*', max-iterations = 300 },
        { match = '*allowed', max-iterations = 16 },
        { match = '*early_limit', max-iterations = 100 },
        { match = '*without_time', time = '0s' },
    ]";
    pin("tests-descriptors", configured("verdicts descriptors::", entries), 1);
}

#[test]
fn budgets_for_descriptors() {
    let entries = "resource = [{ name = 'fds', growth = 1, live = 40 }]
    test = [
        { match = '*grows_within', max-iterations = 16 },
        { match = '*grows_beyond', max-iterations = 300 },
    ]";
    pin("tests-descriptor-budgets", configured("verdicts descriptor_budgets::", entries), 1);
}

#[test]
fn a_declared_function_that_is_never_found() {
    let entries = "[[resource]]
        name = 'handle'
        acquire = { function = 'opne_it', handle = 'return' }
        release = { function = 'shut_it', handle = 'arg0' }";
    pin("tests-unfound", configured("verdicts --exact budgets::within", entries), 3);
}

#[test]
fn lost_blocks_that_pile_up() {
    pin("tests-lost", configured("holders lost:: --max-iterations 4", ""), 1);
}

#[test]
fn a_single_run_shows_what_it_has_lost_and_fails_only_if_that_is_denied() {
    let outcome = pin("tests-lost-once", tests("holders once::"), 3);
    let lost = |name| {
        let check = outcome.check(name);
        (findings(check), check["processes"][0]["lost"]["bytes"].as_i64())
    };
    assert_eq!(lost("once::loses_a_cycle"), (vec!["lost"], Some(158)));
    assert_eq!(lost("once::loses_a_session_and_exits"), (vec!["lost"], Some(240)));
    assert_eq!(lost("once::initialises_a_static"), (vec![], Some(0)));

    let allow = "allow = [{ stack = ['holders::make_cycle'], reason = 'known' }]";
    let denied = pin("tests-lost-denied", configured("holders once:: --deny lost", allow), 1);
    let expected = [
        "once::initialises_a_static cannot-repeat",
        "once::loses_a_cycle cannot-repeat",
        "once::loses_a_session_and_exits fail",
    ];
    assert_eq!(denied.verdicts(), expected);
}

#[test]
fn what_tests_commonly_do_works() {
    let outcome = pin("tests-libtest", tests("libtest"), 0);
    outcome.says("9 passed, 3 inconclusive (3 cannot-repeat), 2 skipped");
    assert!(!outcome.stderr.contains("already set") && outcome.stdout.is_empty());
}
