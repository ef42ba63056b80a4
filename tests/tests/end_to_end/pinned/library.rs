//! Tests that use the `heapcheck` library: `iterate`, scenarios and owners.

use super::pin;
use super::tests::configured;
use crate::command::{findings, list, text};

#[test]
fn each_call_of_iterate_is_judged_apart() {
    let words = "with-library --lib several overlapping sessions_never sessions_pruned panics_";
    let entries = "test = [
        { match = '*never_pruned', max-iterations = 300 },
        { match = '*panics_late', min-iterations = 4 },
    ]";
    let outcome = pin("library-iterate", configured(words, entries), 1);
    let expected = [
        "overlapping cannot-repeat",
        "panics_as_expected cannot-repeat",
        "panics_late error",
        "sessions_never_pruned fail",
        "sessions_pruned pass",
        "several fail",
    ];
    assert_eq!(outcome.verdicts(), expected);
    let sections = list(&outcome.check("several")["processes"]).iter();
    let rates = sections.map(|section| section["growth"]["bytes"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(rates), [0.0, 8.0, 0.0]);
}

#[test]
fn budgets_in_code_hold_to_the_byte() {
    let entries = "test = [{ match = 'grows_*', max-iterations = 4 }]";
    let outcome = pin("library-scenarios", configured("with-library --test scenarios", entries), 1);
    let expected = [
        "beyond fail",
        "grows_beyond fail",
        "grows_within pass",
        "ignored skipped",
        "torn_down error",
        "within pass",
    ];
    assert_eq!(outcome.verdicts(), expected);
    assert_eq!(findings(outcome.check("beyond")), ["budget"; 4]);
}

#[test]
fn owners_label_blocks_and_resources_in_guards_and_tasks() {
    let entries = "defaults.max-iterations = 300
    test = [{ match = '*of_a_block', max-iterations = 4 }]";
    let outcome = pin("library-owners", configured("resources owners::", entries), 1);
    let process = &outcome.check("owners::in_tasks_that_take_turns")["processes"][0];
    let owners = list(&process["outliving"]).iter().map(|held| text(&held["owner"]));
    assert_eq!(Vec::from_iter(owners), ["careless"]);
}
