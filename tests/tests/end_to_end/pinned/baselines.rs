//! A baseline in each of its states.

use super::pin;
use crate::project::{CLEAN_TEST, Project};

/// Each allocates one block of 1,000 B.
const TESTS: [&str; 9] = [
    "conflicted",
    "exceeded",
    "loose",
    "malformed",
    "matching",
    "missing",
    "newer",
    "unlisted",
    "unwritable",
];

fn file(test: &str) -> String {
    format!("heapcheck-baselines/app--{test}.snap")
}

fn project(tests: &[&str], entries: &str) -> Project {
    let body = "std::hint::black_box(Box::new([1u8; 1000]));";
    let source = tests.iter().map(|name| format!("#[test]\nfn {name}() {{ {body} }}\n"));
    let config = format!("defaults.baseline = true\ndefaults.time = '10min'\n{entries}");
    Project::library(&String::from_iter(source)).with("heapcheck.toml", config)
}

#[test]
fn missing_and_then_written() {
    let project = project(&["once", "repeated"], "test = [{ match = 'once', repeat = false }]");
    pin("baselines-missing", project.heapcheck("test --test-threads 1").env("CI", "true"), 1);
    pin("baselines-written", project.heapcheck("accept --test-threads 1"), 0);
}

#[test]
fn compared_and_then_accepted() {
    let project = project(&TESTS, "");
    project.heapcheck("accept").exits(0);
    project.edit(&file("conflicted"), "---\napp", "---\n<<<<<<< HEAD\napp");
    project.edit(&file("exceeded"), "1000 B", "100 B");
    project.edit(&file("loose"), "1000 B", "9000 B");
    project.edit(&file("malformed"), "1000 B", "much");
    project.edit(&file("newer"), "version: 1", "version: 3");
    project.edit(&file("unlisted"), "app::unlisted |", "app::other |");
    project.edit(&file("unlisted"), "1000", "10");
    project.edit(&file("unwritable"), "1000 B", "100 B");
    project.run(&format!("rm {} && mkdir {}.new", file("missing"), file("unwritable")));
    pin("baselines-compared", project.heapcheck("test --test-threads 1"), 1);
    pin("baselines-accepted", project.heapcheck("accept --test-threads 1"), 3);
}

#[test]
fn without_debug_info() {
    let project = project(&[], "").with("src/lib.rs", CLEAN_TEST);
    let accept = project.heapcheck("accept").env("CARGO_PROFILE_DEV_DEBUG", "false");
    pin("baselines-without-debug-info", accept, 0);
}
