//! The verdict on real tests.

use crate::command::{growth, in_crates, text};

#[test]
fn every_kind_of_leak_fails_with_its_rate() {
    // A test that has kept nothing yet gets fewer iterations on a slow machine.
    let outcome = in_crates("test -p growth leaks:: --time 10min")
        .config("test = [{ match = '*every_fourth_time', min-iterations = 8 }]")
        .exits(1);
    let rates = [
        ("forgotten_box", 112.0..=112.0),
        ("growing_list", 112.0..=112.0),
        ("every_fourth_time", 100.0..=100.0),
        ("doubling_vector", 8.0..=8.0),
        ("zeroes_into_spare_capacity", 8.0..=8.0),
        // An entry and its control byte, in a table that is seven eighths full.
        ("hash_map", 19.4..=19.5),
        ("btree_map", 32.0..=38.0),
        ("thread_local", 40.0..=40.0),
        ("on_another_thread", 48.0..=48.0),
        ("behind_a_shrinking_cache", 24.0..=24.0),
        ("by_the_gigabyte", 104_857_600.0..=104_857_600.0),
    ];
    assert_eq!(outcome.checks().len(), rates.len());
    for (name, rate) in rates {
        let check = outcome.check(&format!("leaks::{name}"));
        assert_eq!(
            (&check["verdict"], &check["findings"][0]["kind"]),
            (&"fail".into(), &"growth".into()),
            "{name}"
        );
        assert!(rate.contains(&growth(check)), "{name}: {}", growth(check));
    }
    assert!(outcome.check("leaks::by_the_gigabyte")["iterations"].as_u64().unwrap() < 16);
}

#[test]
fn warm_up_caches_and_late_freeing_pass() {
    let outcome = in_crates("test -p growth clean:: --time 10min").exits(0);
    assert_eq!(outcome.report["summary"]["passed"], 8, "{}", outcome.stderr);
    let live = |name| &outcome.check(name)["processes"][0]["live"];
    assert_eq!(live("clean::temporary_blocks")["bytes"], 0, "the harness is left out");
    assert_eq!(live("clean::lazy_initialisation")["bytes"], 50_000);
}

#[test]
fn tests_that_share_a_helper_are_judged_apart_and_printed_once() {
    let outcome = in_crates("test -p growth shared:: --test-threads 1 --time 10min").exits(1);
    let expected = [
        "shared::a_keeps_a_token fail",
        "shared::b_keeps_one_too fail",
        "shared::c_keeps_the_last_hundred pass",
    ];
    assert_eq!(outcome.verdicts(), expected);
    assert_eq!(
        outcome.stderr.matches("keeps 72 B").count(),
        1,
        "it is printed once:\n{}",
        outcome.stderr
    );
}

#[test]
fn a_check_without_time_is_too_slow_unless_it_stands_still() {
    let outcome = in_crates("test -p growth forgotten_box lazy_initialisation --time 0s").exits(0);
    assert_eq!(
        outcome.verdicts(),
        ["clean::lazy_initialisation pass", "leaks::forgotten_box too-slow"]
    );
    assert!(text(&outcome.check("leaks::forgotten_box")["help"]).contains("--time"));
}
