//! The same verdicts on each supported Rust. `.ci/toolchains` names one after another in
//! `HEAPCHECK_TEST_TOOLCHAIN`, by the folder that has its `cargo` and `rustc`.

use serde_json::json;

use crate::command::{Heapcheck, findings, growth, sites, text};
use crate::project::Project;

fn project() -> Project {
    Project::library(include_str!("../../fixtures/toolchains/tests.rs"))
        .with("Cargo.toml", "[package]\nname = 'app'\nversion = '0.1.0'\nedition = '2021'")
}

fn check(project: &Project, words: &str) -> Heapcheck {
    let command = project.heapcheck(words);
    match std::env::var("HEAPCHECK_TEST_TOOLCHAIN") {
        Ok(bin) => {
            command.env("CARGO", format!("{bin}/cargo")).env("RUSTC", format!("{bin}/rustc"))
        }
        Err(_) => command,
    }
}

const VERDICTS: [&str; 7] = [
    "allocates_once pass",
    "builds_up pass",
    "keeps fail",
    "loses fail",
    "makes_a_cycle fail",
    "panics pass",
    "waits_for_a_thread pass",
];

#[test]
fn leaks_have_their_lines_types_and_holders() {
    let outcome = check(&project(), "test --time 10min").exits(1);
    assert_eq!(outcome.verdicts(), VERDICTS);
    assert_eq!(growth(outcome.check("loses")), 40.0);
    assert_eq!(findings(outcome.check("builds_up")), ["buildup"]);
    let mut types = Vec::from_iter(sites(outcome.check("keeps")).map(|site| text(&site["type"])));
    types.sort();
    types.dedup();
    assert_eq!(types, ["Arc<app::Session>", "HashMap<usize, Arc<app::Session>>", "String"]);
    outcome.says("src/lib.rs:38 keeps 40 B").says("type: Box<[u8; 40]>");
    outcome.says("STORE → Store.sessions → HashMap<usize, Arc<Session>>").says("cycle: ");
}

#[test]
fn an_optimised_build_has_the_same_verdicts() {
    let outcome = check(&project(), "test --release --time 10min").exits(1);
    assert_eq!(outcome.verdicts(), VERDICTS);
}

#[test]
fn a_types_budget_counts_only_the_tests_own_blocks() {
    let project = project().with("heapcheck.toml", "[[type]]\nname = 'Vec<u32>'\npeak = 999");
    let outcome = check(&project, "test allocates_once").exits(1);
    outcome.says("`peak` for `Vec<u32>` is 1,000 B");
    assert_eq!(outcome.processes()[0]["allocations"], json!(1));
}

#[test]
fn a_base_is_built_and_compared() {
    let project = project().with(".gitignore", "target");
    project.run("git init -q -b main && git add -A");
    project.run("git -c user.name=test -c user.email=test@example.com commit -qm First");
    project.edit("src/lib.rs", "0u32; 250", "0u32; 500");
    check(&project, "--base main allocates_once").exits(1).says("from 1,000 B to 2,000 B");
}

#[test]
fn an_older_rust_gets_one_message_that_names_the_floor() {
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && exec echo cargo 1.74.1\nexec '{}' \"$@\"",
        env!("CARGO")
    );
    let project = project().with("old-cargo", script);
    project.run("chmod +x old-cargo");
    let outcome = project.heapcheck("test").env("CARGO", project.path().join("old-cargo")).exits(3);
    assert_eq!(outcome.says("is on Rust 1.74, and checking tests needs 1.75").checks().len(), 1);
}
