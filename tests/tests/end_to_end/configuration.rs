//! `heapcheck.toml`.

use crate::command::in_crates;
use crate::project::{CLEAN_TEST, LEAKING_TEST, Project};

#[test]
fn deny_turns_a_cause_into_a_failure() {
    let outcome = in_crates("test -p libtest works_once")
        .config("[defaults]\ndeny = [\"cannot-repeat\"]")
        .exits(1);
    assert_eq!(
        outcome.says("`cannot-repeat` is denied").check("works_once")["cause"],
        "cannot-repeat"
    );
    in_crates("test -p libtest works_once panics --deny too-slow").exits(0);
    in_crates("test -p growth forgotten_box --max-iterations 20 --deny still-growing").exits(1);
}

#[test]
fn the_file_at_the_root_is_found_from_below_however_it_was_saved() {
    let text = "[[test]]\r\nmatch = \"lea*\"\r\nskip = \"binds port 80\"\r\n\r\n[[test]]\r\nmatch = \"gone\"\r\n";
    let project = Project::library(&format!("{LEAKING_TEST}{CLEAN_TEST}"));
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [format!("\u{feff}{text}").into_bytes(), utf16] {
        project.write("heapcheck.toml", contents);
        let outcome = crate::command::heapcheck(&project.path().join("src"), "test").exits(0);
        assert_eq!(outcome.verdicts(), ["clean pass", "leaks skipped"]);
        outcome.says("binds port 80").says("heapcheck.toml:6 matches no test");
    }
}

#[test]
fn a_mistake_is_reported_before_anything_is_built() {
    let project =
        Project::library(CLEAN_TEST).with("heapcheck.toml", "[defaults]\ntimeuot = \"1s\"");
    project.heapcheck("test").exits(2).says("heapcheck.toml:2:1").says("did you mean `timeout`?");
    assert!(!project.path().join("target").exists());
    project.heapcheck("test --config-file absent.toml").exits(2).says("cannot read absent.toml");
}

#[test]
fn a_test_that_must_not_repeat_runs_exactly_once() {
    let source = r#"#[test] fn writes() { std::fs::File::create_new("row").unwrap(); }
        #[test] fn fails() { std::fs::File::create_new("other").unwrap(); panic!("the first try") }"#;
    let project = Project::library(source).with("heapcheck.toml", "[defaults]\nrepeat = false");
    let outcome = project.heapcheck("test").exits(3);
    assert_eq!(outcome.verdicts(), ["fails error", "writes cannot-repeat"]);
    assert_eq!(outcome.says("the first try").check("writes")["iterations"], 1);
}

#[test]
fn a_baseline_that_was_renamed_with_its_test_is_refused_and_then_accepted_not_pruned() {
    let project = Project::library(CLEAN_TEST).with("heapcheck.toml", "defaults.baseline = true");
    project.heapcheck("accept").exits(0);
    project.edit("src/lib.rs", "clean", "tidy");
    project.run("cd heapcheck-baselines && mv app--clean.snap app--tidy.snap");
    project.heapcheck("test").exits(3).says("has the check `app clean`, and this is `app tidy`");
    project.heapcheck("accept --prune").exits(0);
    assert_eq!(project.files("heapcheck-baselines"), ["app--tidy.snap"]);
    project.heapcheck("test").exits(0);
}

#[test]
fn serial_tests_never_overlap_with_any_other() {
    let source = r#"fn note(name: &str) {
            use std::io::Write;
            std::fs::File::options().create(true).append(true).open("order").unwrap().write_all(name.as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        #[test] fn a_alone() { note("a") }
        #[test] fn b_alone() { note("b") }
        #[test] fn c() { note("c") }"#;
    let project = Project::library(source)
        .with("heapcheck.toml", "[[test]]\nmatch = \"*_alone\"\nserial = true");
    project.heapcheck("test --test-threads 3").exits(0);
    let mut order = std::fs::read(project.path().join("order")).unwrap();
    order.dedup();
    assert_eq!(order, b"cab");
}
