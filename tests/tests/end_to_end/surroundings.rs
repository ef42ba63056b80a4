//! The command among cargo's settings and flags, and the user's files.

use std::process::Stdio;
use std::time::Duration;

use crate::builds::{LINE, with_profile};
use crate::command::isolated;
use crate::interruption::is_running;
use crate::project::{CLEAN_TEST, LEAKING_TEST, Project};

const NO_TYPES: &str = "no debug info to tell types by";

/// A program and its test, which both break the budget of an inferred type.
fn over_a_types_budget(profile: &str) -> Project {
    let source = "struct Token(#[allow(dead_code)] u64);
        fn main() { std::hint::black_box(Vec::from_iter((0..200).map(Token))); }
        #[test] fn over() { main() }";
    let config = "[[type]]\nname = 'Vec<Token>'\npeak = 100
        [loop.serve]\nstep = 'true'\n[[loop.serve.process]]\nbin = 'app'";
    let project = with_profile(profile).with("src/main.rs", source).with("heapcheck.toml", config);
    project.run("rm src/lib.rs");
    project
}

#[test]
fn a_types_budget_is_an_error_in_every_kind_of_check_of_a_stripped_binary() {
    let project = over_a_types_budget("strip = 'debuginfo'");
    for words in ["test", "run --bin app", "loop"] {
        project.heapcheck(words).exits(3).says(NO_TYPES);
    }
}

#[test]
fn stds_debug_info_is_not_enough_for_a_types_budget() {
    let project = over_a_types_budget("");
    project.heapcheck("test").env("RUSTFLAGS", "-Cdebuginfo=0").exits(3).says(NO_TYPES);
}

#[test]
fn debug_info_that_rustflags_add_is_enough_for_a_types_budget() {
    let project = over_a_types_budget("");
    // Cargo strips the binary if its profile has no `debug`.
    let flags = "-Cdebuginfo=line-tables-only -Cstrip=none";
    let outcome = project.heapcheck("test --release").env("RUSTFLAGS", flags).exits(1);
    outcome.says("`peak` for `Vec<Token>`");
}

#[test]
fn a_types_budget_in_a_run_needs_its_split_debug_info() {
    let project = over_a_types_budget("split-debuginfo = 'unpacked'");
    project.heapcheck("run --bin app").exits(1).says("`peak` for `Vec<Token>`");
    project.run("rm target/debug/deps/*.dwo");
    project.heapcheck("run --bin app").exits(3).says("its split debug info lacks");
}

#[test]
fn rust_test_threads_counts_in_cargos_environment_too() {
    let source = r#"fn note(name: &str) {
            use std::io::Write;
            std::fs::File::options().create(true).append(true).open("order").unwrap().write_all(name.as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        #[test] fn a() { note("a") }
        #[test] fn b() { note("b") }
        #[test] fn c() { note("c") }"#;
    let config = "[env]\nRUST_TEST_THREADS = { value = '1', force = true }";
    let project = Project::library(source).with(".cargo/config.toml", config);
    project.heapcheck("test").env("RUST_TEST_THREADS", "3").exits(0);
    let mut order = project.read("order").into_bytes();
    order.dedup();
    assert_eq!(order, b"abc");

    project.edit(".cargo/config.toml", "'1'", "'many'");
    project.heapcheck("test").exits(2).says("RUST_TEST_THREADS is `many`");
    project.heapcheck("test --list --test-threads 2").exits(0);
}

#[test]
fn settings_that_would_be_ignored_are_refused_before_the_build() {
    let project = Project::empty()
        .with("Cargo.toml", "[workspace]\nmembers = ['app']\nresolver = '3'\n")
        .with("app/Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n")
        .with("app/src/lib.rs", CLEAN_TEST);
    for file in ["app/heapcheck.toml", ".heapcheck.toml", ".config/heapcheck.toml"] {
        project.write(file, "");
        for words in ["test", "loop", "run --bin app"] {
            project.heapcheck(words).exits(2).says(&format!("{file} would be ignored"));
        }
        project.heapcheck("loop").config("").exits(2).says("no loop is declared");
        project.run(&format!("rm {file}"));
    }
    project.run("touch heapcheck.toml && ln -s ../heapcheck.toml app/heapcheck.toml");
    project.heapcheck("loop").exits(2).says("no loop is declared");
    project.run("echo 'metadata.heapcheck.peak = 1' >> app/Cargo.toml");
    project.heapcheck("test").exits(2).says("`metadata.heapcheck` in app/Cargo.toml");
    assert!(!project.path().join("target").exists());

    let outside = Project::empty().with("Heapcheck.toml", "");
    outside.heapcheck("run -- true").exits(2).says("rename it to heapcheck.toml");
}

#[test]
fn partitions_that_together_check_nothing_do_not_merge_into_a_success() {
    let project = Project::library("#[test]\n#[ignore]\nfn later() {}");
    for (filter, status) in [("absent", 2), ("later", 0)] {
        for index in 1..=2 {
            let outcome = project
                .heapcheck(&format!("test {filter} --partition slice:{index}/2"))
                .exits(status);
            project.write(&format!("{index}.json"), outcome.report.to_string());
        }
        project.heapcheck("merge 1.json 2.json").exits(2).says("no check was selected");
    }
}

#[test]
fn cargos_flags_for_the_build_take_effect_and_no_run_starts_nothing() {
    let manifest = "[package]\nname = 'app'\nedition = '2024'\nrust-version = '1.999'";
    let project =
        Project::library(&format!("fn unused() {{}}\n{LEAKING_TEST}")).with("Cargo.toml", manifest);
    let build = |flags| project.heapcheck(&format!("test --no-run --ignore-rust-version {flags}"));

    let outcome = build("--timings --future-incompat-report --message-format short").exits(0);
    outcome.says("src/lib.rs:1:4: warning").says("Executable app (target/debug/deps/app-");
    assert!(outcome.stdout.is_empty() && outcome.report.is_null());
    assert!(project.path().join("target/cargo-timings/cargo-timing.html").exists());

    let outcome = build("--message-format json --no-fail-fast").exits(0);
    assert!(outcome.stdout.contains(r#""reason":"compiler-message""#), "{}", outcome.stdout);
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);

    project.heapcheck("test --no-run").exits(3).says("the build failed");
}

#[test]
fn what_a_test_prints_is_shown_once_on_request() {
    let source = r#"#[test] fn talks() { println!("out"); eprintln!("::error::err") }"#;
    let project = Project::library(&format!("{source}\n{CLEAN_TEST}"));
    let shown = "---- app talks ----\nout\n> ::error::err\n";
    for (flag, stdout) in [("", ""), ("--nocapture", shown), ("--show-output", shown)] {
        assert_eq!(project.heapcheck(&format!("test -- {flag}")).exits(0).stdout, stdout);
    }
}

#[test]
fn a_program_that_cannot_start_leaves_the_earlier_recording() {
    let project = Project::empty();
    project.heapcheck("run --record heap.db -- true").exits(0);
    let recording = || std::fs::read(project.path().join("heap.db")).unwrap();
    let earlier = recording();
    project.heapcheck("run --record heap.db -- ./absent").exits(3).says("heap.db was not written");
    let (status, _) = project.heapcheck("probe syscalls --record heap.db -- ./absent").ends();
    assert_ne!(status, Some(0));
    assert!(recording() == earlier && project.files(".") == ["heap.db"]);
    project.heapcheck("run --record heap.db -- sh -c :").exits(0);
    assert!(recording() != earlier);
}

#[test]
fn no_output_replaces_another_an_input_or_a_recording() {
    let project = Project::empty().with("old", "kept");
    for words in [
        "run --junit new --summary ./new -- true",
        "test --junit old --summary folder/../old",
        "loop --summary new --record new",
        "run --junit old --config-file old -- true",
        "merge old --junit old",
    ] {
        project.heapcheck(words).exits(2).says("are the same file");
    }
    assert!(project.read("old") == "kept" && project.files(".") == ["old"]);
    project.heapcheck("run --junit /dev/null --summary /dev/null --record a.db -- true").exits(0);

    project.run("cp a.db b.db");
    for words in ["export a.db -o a.db", "export a.db -o b.db", "run --junit b.db -- true"] {
        project.heapcheck(words).exits(2).says("would replace the recording");
    }
    project.run("cmp a.db b.db");
}

/// Waits for a condition, for up to a minute.
#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it did not happen within a minute");
}

#[test]
fn killing_the_command_during_the_build_ends_cargo_and_the_compiler() {
    let wrapper = "#!/bin/sh
        case \"$*\" in *src/lib.rs*) echo $PPID $$ > pids.new; mv pids.new pids; exec sleep 120;; esac
        exec \"$@\"";
    let project = Project::library(CLEAN_TEST).with("wrapper", wrapper);
    for signal in ["TERM", "KILL"] {
        project.run("chmod +x wrapper && rm -f pids");
        let mut heapcheck =
            project.heapcheck("test").env("RUSTC_WRAPPER", project.path().join("wrapper"));
        let mut command = heapcheck.command.stderr(Stdio::null()).spawn().unwrap();
        eventually(|| project.path().join("pids").exists());
        let kill = format!("kill -{signal} {}", command.id());
        isolated("sh").args(["-c", &kill]).status().unwrap();
        command.wait().unwrap();
        eventually(|| !project.read("pids").split_whitespace().any(is_running));
    }
}

#[test]
fn an_annotation_has_its_file_although_the_paths_are_remapped() {
    let project = Project::library(LEAKING_TEST);
    let flags = format!("--remap-path-prefix\x1f{}=/elsewhere", project.path().display());
    let outcome = project
        .heapcheck("test")
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", project.path())
        .exits(1);
    assert!(outcome.stdout.starts_with("::error file=src/lib.rs,line=3,"), "{}", outcome.stdout);
    outcome.says(&format!("error: {LINE}"));
}

#[test]
fn a_runner_that_a_flag_configures_does_not_start_the_program() {
    let source = r#"fn main() { println!("{:?}", std::env::args().nth(1)) } #[test] fn clean() {}"#;
    let project = Project::library("").with("src/main.rs", source);
    for runner in ["'./absent'", "['./absent']"] {
        let config = format!("--config target.x86_64-unknown-linux-gnu.runner={runner}");
        let outcome = project.heapcheck(&format!("run --bin app {config} -- word")).exits(0);
        assert_eq!(outcome.stdout, "Some(\"word\")\n");
        assert_eq!(
            project.heapcheck(&format!("test {config}")).exits(0).verdicts(),
            ["clean pass"]
        );
    }
}
