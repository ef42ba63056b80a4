//! The `heapcheck` library under the command, and harnesses other than libtest.

use std::path::PathBuf;

use crate::command::{builds, growth, heapcheck, in_crates, isolated, list, repository, text};
use crate::project::Project;

#[test]
fn iterate_finds_what_repeating_the_whole_test_cannot() {
    let outcome = in_crates("test -p with-library --lib sessions tasks").exits(1);
    let expected = [
        "sessions_as_a_whole pass",
        "sessions_never_pruned fail",
        "sessions_pruned pass",
        "tasks_as_a_whole pass",
        "tasks_detached pass",
        "tasks_never_reaped fail",
        "tasks_reaped_on_a_worker pass",
    ];
    assert_eq!(outcome.verdicts(), expected);
    outcome
        .says("`iterate at with-library/src/lib.rs:31` grows by")
        .says("with-library/src/lib.rs:17 keeps")
        .says("tasks.spawn(async {})");
}

#[test]
fn under_the_command_measure_needs_no_allocator() {
    let outcome = in_crates("test -p with-library --lib measures").exits(3);
    assert_eq!(
        outcome.verdicts(),
        ["measures pass", "measures_and_is_offended error", "measures_around_iterate pass"]
    );
    outcome.says("over the limit of 0").says("log_in at ");
}

#[test]
fn libtest_mimic_is_repeated_past_its_exit() {
    let outcome = in_crates("test -p with-library --test mimic").exits(1);
    assert_eq!(outcome.verdicts(), ["broken error", "clean pass", "leaks fail"]);
    assert_eq!(growth(outcome.says("on purpose").check("leaks")), 24.0);
}

#[test]
fn any_harness_that_lists_its_tests_is_checked() {
    let outcome = in_crates("test -p with-library --test by_hand").exits(1);
    assert_eq!(outcome.verdicts(), ["clean pass", "exits cannot-repeat", "leaks fail"]);
    assert_eq!(growth(outcome.check("leaks")), 16.0);
}

/// It is built among the fixture crates, which have its dependencies.
fn scenario_example() -> PathBuf {
    repository().join("examples/scenarios")
}

/// Runs `cargo WORDS` on the scenario example, and gives all that it prints.
fn cargo(words: &str) -> String {
    let mut cargo = isolated("cargo");
    cargo.args(words.split(' ')).current_dir(scenario_example());
    let output = cargo.env("CARGO_TARGET_DIR", builds("crates")).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    printed
}

#[test]
fn the_scenario_example_runs_under_the_command_and_under_cargo() {
    let command = heapcheck(&scenario_example(), "test").env("CARGO_TARGET_DIR", builds("crates"));
    assert_eq!(command.exits(0).verdicts(), ["pastes::letter pass", "pastes::list pass"]);
    assert!(cargo("test --test editing").contains("2 passed"));
    assert!(cargo("test --test editing letter").contains("1 passed"));
}

#[test]
#[cfg_attr(not(has = "cargo-nextest"), ignore = "needs cargo-nextest")]
fn the_scenario_example_runs_under_nextest() {
    assert!(cargo("nextest run").contains("2 passed"));
    assert!(cargo("nextest run letter").contains("1 passed"));
}

#[test]
fn a_library_of_another_version_is_told_which_to_upgrade() {
    let source = "#include <dlfcn.h>\n#include <stdlib.h>
        int main(int count, char **words) {
            void *(*entry)(unsigned) = dlsym(0, \"heapcheck_interface\");
            entry(atoi(words[1]));
        }";
    let project = Project::empty().with_program("app", source, "");
    let help = |version: &str, status| {
        text(
            &list(&project.heapcheck("run -- ./app").arg(version).exits(status).report["checks"])
                [0]["help"],
        )
        .to_owned()
    };
    assert_eq!(help("1", 0), "");
    assert!(help("2", 3).contains("upgrade the command"));
    assert!(help("0", 3).contains("upgrade the `heapcheck` dependency"));
}
