//! Baselines, mostly on a copy of `examples/budgets`.

use crate::command::{findings, list, text};
use crate::output::without_cargo_and_times;
use crate::project::{CLEAN_TEST, Project};

const FOLDER: &str = "heapcheck-baselines";
const COUNTS: &str = "heapcheck-baselines/budgets--tests.counts_each_word.snap";
const SOURCE: &str = "src/lib.rs";

fn example() -> Project {
    Project::copy_of("examples/budgets")
}

fn add_clone(project: &Project) {
    project.edit(SOURCE, "in tokens.iter()", "in tokens.clone()");
}

fn contents(project: &Project) -> Vec<(String, String)> {
    project
        .files(FOLDER)
        .into_iter()
        .map(|name| (project.read(&format!("{FOLDER}/{name}")), name))
        .collect()
}

#[test]
fn an_added_clone_fails_ci_with_a_one_line_diff_and_writes_nothing() {
    let project = example();
    let before = contents(&project);
    project.heapcheck("test").env("CI", "true").exits(0);
    add_clone(&project);
    let outcome = project.heapcheck("test").env("CI", "true").exits(1);
    insta::assert_snapshot!(without_cargo_and_times(&outcome));
    assert_eq!(contents(&project), before);
    project
        .heapcheck("test --color always")
        .env("CI", "1")
        .exits(1)
        .says("\x1b[32m+budgets::count_words");
}

#[test]
#[cfg_attr(not(has = "cargo-insta"), ignore = "needs cargo-insta")]
fn accept_regress_review_and_accept_again() {
    let project = example();
    let committed = contents(&project);
    project.run("rm -r heapcheck-baselines");
    project.heapcheck("test").env("CI", "true").exits(1).says("2 baselines are missing");
    assert!(project.files(FOLDER).is_empty());
    project.heapcheck("accept").exits(0).says("Written heapcheck-baselines/");
    assert_eq!(contents(&project), committed);

    add_clone(&project);
    project.heapcheck("test").env("CI", "false").exits(1).says("cargo insta review");
    let pending = project.read(&format!("{COUNTS}.new"));
    project.run("cargo insta reject");
    assert_eq!(contents(&project), committed);
    project.heapcheck("test").exits(1);
    project.run("cargo insta accept");
    assert_eq!((project.read(COUNTS), project.files(FOLDER).len()), (pending, 2));
    project.heapcheck("test").exits(0);

    project.edit(SOURCE, "in tokens.clone()", "in tokens.iter()");
    project.heapcheck("test").exits(0).says("can be tightened");
    project.heapcheck("accept").exits(0);
    assert_eq!(contents(&project), committed);
}

#[test]
fn a_static_that_doubles_fails_its_baseline_and_its_types_budget() {
    let project = example();
    project.edit(SOURCE, "1_000_000", "2_000_000");
    let outcome = project.heapcheck("test").exits(1);
    let check = outcome.check("tests::scores_a_word");
    assert_eq!(findings(check), ["budget", "baseline"]);
    assert_eq!(check["processes"][0]["growth"]["bytes"], 0.0);
    outcome
        .says("`live` for `Vec<Weight>` is 1.9 MiB")
        .says("`live` went from 976.6 KiB to 1.9 MiB");

    // The pending file goes when the change does.
    assert_eq!(project.files(FOLDER).len(), 3);
    project.edit(SOURCE, "2_000_000", "1_040_000");
    project.heapcheck("test").exits(0);
    let before = contents(&project);
    assert!(!project.heapcheck("accept").exits(0).stderr.contains("Written"));
    assert_eq!((before.len(), &before), (2, &contents(&project)));
}

#[test]
fn moved_lines_and_new_functions_change_nothing() {
    let project = example();
    let before = contents(&project);
    project.edit(
        SOURCE,
        "pub fn tokenize",
        "impl Weight {\n    pub fn unrelated() {}\n}\n\n\npub fn tokenize",
    );
    project.run("rm -r heapcheck-baselines");
    project.heapcheck("accept").exits(0);
    assert_eq!(contents(&project), before);
}

fn figures() -> Project {
    let source =
        std::fs::read_to_string(crate::command::fixture("crates/figures/src/lib.rs")).unwrap();
    let config = "defaults = { baseline = true, growth = 64 }";
    Project::library(&source).with("heapcheck.toml", config)
}

#[test]
fn figures_that_vary_are_ranges_and_a_real_rise_still_fails() {
    let project = figures();
    project.heapcheck("accept").exits(0);
    let range = project.read("heapcheck-baselines/app--random.snap");
    assert!(range.contains("..") && range.contains("| allocations 1 |"), "{range}");
    project.heapcheck("test").exits(0).says("held to its budgets and baseline on one run");
    project.edit(SOURCE, "% 10_000", "% 1_000_000");
    assert_eq!(project.heapcheck("test --exact random").exits(1).verdicts(), ["random fail"]);
}

#[test]
#[cfg_attr(not(has = "nightly"), ignore = "needs a nightly toolchain")]
fn another_compiler_passes() {
    let project = figures();
    project.heapcheck("accept").exits(0);
    project.heapcheck("test").through_shell("unset CARGO RUSTC; RUSTUP_TOOLCHAIN=nightly PATH=\"$HOME/.cargo/bin:$PATH\" exec \"$@\"").exits(0).says("Compiling app");
}

#[test]
fn profiles_and_feature_sets_have_files_of_their_own() {
    let project = Project::library(CLEAN_TEST).with("heapcheck.toml", "defaults.baseline = true");
    project.edit(
        "Cargo.toml",
        "[package]",
        "[features]\ndefault = ['a']\na = []\nb = []\n[package]",
    );
    for flags in ["", "--features a", "--release", "--all-features", "--no-default-features"] {
        project.heapcheck(&format!("accept --prune {flags}")).exits(0);
    }
    let names = [
        "app--clean.snap",
        "app--clean@release.snap",
        "app--clean@test+b.snap",
        "app--clean@test~a.snap",
    ];
    assert_eq!(project.files(FOLDER), names);
    project
        .heapcheck("test --release --features b")
        .exits(1)
        .says("app--clean@release+b.snap is missing");
}

#[test]
fn baselines_of_vanished_checks_are_named_and_pruned_only_on_request() {
    let project = example();
    // With the same figures it would have been renamed.
    project.edit(
        SOURCE,
        "fn scores_a_word() {",
        "fn scores() {\n        std::hint::black_box(vec![0_u8; 9000]);",
    );
    project.edit(SOURCE, "#[test]\n    fn counts", "#[test]\n    #[ignore]\n    fn counts");
    project
        .heapcheck("accept")
        .exits(0)
        .says("`budgets tests::scores_a_word`, which no longer exists");
    for flags in ["scores", "--lib", "--partition hash:1/2"] {
        project.heapcheck(&format!("accept --prune {flags}")).exits(2).says("--prune");
    }
    project.write("tests/broken.rs", "does not compile");
    project.heapcheck("accept --prune").exits(3).says("nothing is pruned");
    assert_eq!(project.files(FOLDER).len(), 3);
    project.run("rm tests/broken.rs");
    project.heapcheck("accept --prune").exits(0).says("Removed");
    assert_eq!(
        project.files(FOLDER),
        ["budgets--tests.counts_each_word.snap", "budgets--tests.scores.snap"]
    );
}

#[test]
fn a_damaged_or_newer_baseline_is_named_and_left_alone() {
    let project = example();
    let clean = project.read(COUNTS);
    project
        .write(COUNTS, format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("2000 B", "2kb")));
    project.heapcheck("test").exits(0);
    let cases = [
        (
            clean.replace("---\nbudgets", "---\n<<<<<<< HEAD\nbudgets"),
            "snap:7 has a merge-conflict marker",
            0,
        ),
        (clean.replace("version: 1", "version: 3"), "newer format", 3),
    ];
    for (damaged, message, accepting) in cases {
        project.write(COUNTS, &damaged);
        let outcome = project.heapcheck("test").exits(3);
        assert!(text(&outcome.check("tests::counts_each_word")["reason"]).contains(message));
        assert_eq!((&project.read(COUNTS), project.files(FOLDER).len()), (&damaged, 2));
        project.heapcheck("accept").exits(accepting);
        assert_eq!(project.read(COUNTS), if accepting == 0 { clean.clone() } else { damaged });
    }
}

#[test]
fn a_leak_is_not_accepted() {
    let project = Project::library(crate::project::LEAKING_TEST);
    project.heapcheck("accept").exits(2).says("`baseline = true`");
    project.write("heapcheck.toml", "defaults.baseline = true");
    let outcome = project.heapcheck("accept").exits(1);
    assert!(project.files(FOLDER).is_empty() && list(&outcome.checks()[0]["findings"]).len() == 1);
}

#[test]
fn an_allowed_leak_is_held_to_its_rate() {
    let source = "static ALL: std::sync::Mutex<Vec<[u8; 100]>> = std::sync::Mutex::new(Vec::new());
        #[test]\nfn pushes() { for _ in 0..1 { ALL.lock().unwrap().push([0; 100]) } }";
    let config = "defaults.baseline = true\n[[allow]]\nstack = ['app::pushes']\nreason = 'old'";
    let project = Project::library(source).with("heapcheck.toml", config);
    project.heapcheck("accept").exits(0);
    let baseline = project.read("heapcheck-baselines/app--pushes.snap");
    assert!(
        baseline.contains("| live 400 B |") && baseline.ends_with("| growth 100 B\n"),
        "{baseline}"
    );
    project.edit(SOURCE, "0..1", "0..2");
    project.heapcheck("test").exits(1).says("`growth` went from 100 B to 200 B");
}

#[test]
fn a_rename_passes_and_accept_leaves_nothing_of_the_old_names() {
    let source = "pub struct Row([u8; 900]);
        pub fn load() -> Box<Row> { Box::new(Row([0; 900])) }
        #[test] fn loads() { assert_eq!(load().0.len(), 900); }";
    let project = Project::library(source).with("heapcheck.toml", "defaults.baseline = true");
    project.heapcheck("accept").exits(0);
    let renamed = source.replace("Row", "Record").replace("load()", "fetch()");
    project.write("src/lib.rs", &renamed);
    project.heapcheck("test").exits(0);
    project.write("src/lib.rs", renamed.replace("fn loads", "fn fetches"));
    project.heapcheck("accept").exits(0).says("Renamed");
    let [file] = &project.files("heapcheck-baselines")[..] else { panic!("one file must be left") };
    let text = project.read(&format!("heapcheck-baselines/{file}"));
    assert!(text.contains("Record") && !text.contains("load"), "{text}");
}

#[test]
fn a_rise_that_the_environment_can_explain_says_so() {
    let source = "#[test] fn starts() { std::process::Command::new(\"true\").env(\"A\", \"b\").status().unwrap(); }";
    let project = Project::library(source).with("heapcheck.toml", "defaults.baseline = true");
    project.heapcheck("accept").exits(0);
    project
        .heapcheck("test")
        .env("FURTHER", "x".repeat(20_000))
        .exits(1)
        .says("more variables can explain the rise");
}

#[test]
fn the_five_figures_are_shown_without_a_budget() {
    let project = Project::library("#[test] fn makes() { std::hint::black_box(vec![1u8; 500]); }");
    let outcome = project.heapcheck("test -v").exits(0);
    outcome.says("live 0 B, peak 500 B, allocated 500 B, allocations 1 block, growth 0 B");
    assert_eq!(outcome.processes()[0]["peak"], 500);
}
