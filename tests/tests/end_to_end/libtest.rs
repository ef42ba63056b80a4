//! Tests are found, built and started as cargo and libtest would.

use crate::command::{fixture, growth, in_crates};
use crate::project::{CLEAN_TEST, Project};

#[test]
fn the_panic_of_a_second_iteration_is_shown_on_request() {
    in_crates("test -p libtest works_once -v").exits(3).says("the logger is already set");
}

#[test]
fn an_ignored_test_runs_only_on_request_and_never_looks_clean() {
    in_crates("test -p libtest ignored_leak").exits(2).says("add --include-ignored");
    assert_eq!(
        in_crates("test -p libtest --ignored --lib").exits(1).verdicts(),
        ["ignored_leak fail"]
    );
    let both = in_crates("test -p libtest ignored_leak panics -- --include-ignored").exits(1);
    assert_eq!(both.verdicts(), ["ignored_leak fail", "panics pass"]);
}

#[test]
fn runtimes_and_test_libraries_work_and_leave_no_files() {
    let outcome = in_crates("test -p ecosystem --time 10min").exits(1);
    let expected = [
        "insta_inline pass",
        "insta_snapshot pass",
        "insta_with_a_counter_and_a_leak fail",
        "insta_with_a_leak_by_its_counter fail",
        "proptest_cases pass",
        "rayon_pool pass",
        "tokio_on_one_thread pass",
        "tokio_on_several_threads pass",
        "tokio_task_that_leaks fail",
    ];
    assert_eq!(outcome.verdicts(), expected);
    assert_eq!(growth(outcome.check("insta_with_a_counter_and_a_leak")), 24.0);
    assert_eq!(growth(outcome.check("tokio_task_that_leaks")), 80.0);
    assert_eq!(fixture("crates/ecosystem/src/snapshots").read_dir().unwrap().count(), 1);
}

#[test]
fn a_procedural_macros_tests_work() {
    let outcome = in_crates("test -p macros").exits(1);
    assert_eq!(outcome.verdicts(), ["clean pass", "leaks fail"]);
    assert_eq!(outcome.check("clean")["processes"][0]["live"]["bytes"], 0);
}

#[test]
fn names_are_nextests() {
    let manifest = "[package]\nname = \"my-app\"\nedition = \"2024\"\n";
    let program = format!("fn main() {{}}\n{CLEAN_TEST}");
    let project =
        Project::library(CLEAN_TEST).with("Cargo.toml", manifest).with("tests/api.rs", CLEAN_TEST);
    let project = project.with("src/main.rs", &program).with("examples/demo.rs", &program);
    let listed = project.heapcheck("test --list --all-targets").exits(0).stdout;
    assert_eq!(
        listed,
        "my-app clean\nmy-app::api clean\nmy-app::bin/my-app clean\nmy-app::example/demo clean\n"
    );
    assert_eq!(project.heapcheck("test --list --test api").exits(0).stdout, "my-app::api clean\n");
}

#[test]
fn the_users_build_is_reused_and_doctests_are_left_alone() {
    let project = Project::library(&format!(
        "/// ```\n/// compile_error!(\"built\");\n/// ```\npub fn f() {{}}\n{CLEAN_TEST}"
    ));
    project.run("cargo test --no-run");
    let outcome = project.heapcheck("test").exits(0);
    assert!(!outcome.stderr.contains("Compiling"), "{}", outcome.stderr);
    project.run("! cargo test --no-run 2>&1 | grep Compiling");
}

#[test]
fn a_configured_runner_does_not_get_in_the_way() {
    let config = "[target.x86_64-unknown-linux-gnu]\nrunner = [\"false\", \"--flag\"]\n";
    let project = Project::library(CLEAN_TEST).with(".cargo/config.toml", config);
    assert_eq!(
        project.heapcheck("test --target x86_64-unknown-linux-gnu").exits(0).verdicts(),
        ["clean pass"]
    );
}
