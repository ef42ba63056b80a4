//! On a machine that misbehaves there is no wrong pass, no damaged baseline and no stray process.

use std::time::Duration;

use tempfile::TempDir;

use crate::command::{PROGRAM, heapcheck};
use crate::interruption::{await_empty, is_running};
use crate::project::{LEAKING_TEST, Project};

const BASELINES: &str = "heapcheck-baselines";
const WITH_BASELINES: &str = "[defaults]\nbaseline = true\n";

/// Tests that allocate `$SIZE` bytes.
fn sized_tests(count: usize) -> String {
    let body = "vec![1u8; std::env::var(\"SIZE\").unwrap().parse().unwrap()]";
    (0..count)
        .map(|at| format!("#[test]\nfn test_{at}() {{ std::hint::black_box({body}); }}\n"))
        .collect()
}

fn with_baselines(count: usize) -> Project {
    let project = Project::library(&sized_tests(count)).with("heapcheck.toml", WITH_BASELINES);
    project.heapcheck("accept").env("SIZE", "1000").exits(0);
    project
}

fn baselines(project: &Project) -> Vec<String> {
    let names = project.files(BASELINES).into_iter().filter(|name| name.ends_with(".snap"));
    names.map(|name| project.read(&format!("{BASELINES}/{name}"))).collect()
}

#[test]
fn killing_accept_within_a_write_leaves_each_baseline_old_or_new() {
    let source = include_str!("../../fixtures/faults/kill_in_write.c");
    let project = with_baselines(3);
    let old = baselines(&project);
    let new = Vec::from_iter(old.iter().map(|baseline| baseline.replace("1004 B", "9004 B")));
    // `LD_PRELOAD` cannot have the space that a project's path has.
    let scratch = TempDir::new().unwrap();
    let library = scratch.path().join("kill.so");
    project.write("kill.c", source);
    project.run(&format!("gcc -shared -fPIC kill.c -o '{}'", library.display()));

    let accept = || project.heapcheck("accept --test-threads 1").env("SIZE", "9000");
    let fatal = accept().env("LD_PRELOAD", &library).env("FATAL_WRITE", "2");
    let (status, outcome) = fatal.ends();
    assert_eq!(status, None, "it was not killed:\n{}", outcome.stderr);
    assert_eq!(baselines(&project), [&*new[0], &*old[1], &*old[2]]);
    accept().exits(0);
    assert_eq!(baselines(&project), new);
}

#[test]
fn a_test_that_is_killed_in_any_iteration_never_passes() {
    let source = r#"#[test]
        fn leaks() {
            static KEPT: std::sync::Mutex<Vec<Box<u64>>> = std::sync::Mutex::new(Vec::new());
            let mut kept = KEPT.lock().unwrap();
            kept.push(Box::new(1));
            if kept.len().to_string() == std::env::var("LAST").unwrap() {
                std::process::Command::new("sh").args(["-c", "kill -9 $PPID"]).status().unwrap();
            }
        }"#;
    let project = Project::library(source);
    for (last, status, verdict) in
        [(1, 3, "error"), (2, 3, "cannot-repeat"), (17, 3, "cannot-repeat"), (700, 1, "fail")]
    {
        let outcome = project.heapcheck("test").env("LAST", last.to_string()).exits(status);
        assert_eq!(outcome.verdicts(), [format!("leaks {verdict}")], "in iteration {last}");
    }
}

#[test]
fn killing_the_command_ends_the_children_of_its_tests() {
    let source = r#"#[test]
        fn waits() {
            let script = "setsid sleep 600 & first=$!; sleep 600 & echo $PPID $$ $first $! > pids; wait";
            std::process::Command::new("sh").args(["-c", script]).status().unwrap();
        }"#;
    let (project, scratch) = (Project::library(source).with("pids", ""), TempDir::new().unwrap());
    let running = project.heapcheck("test").env("TMPDIR", scratch.path()).until_it_says("Checking");
    while !project.read("pids").ends_with('\n') {
        std::thread::sleep(Duration::from_millis(10));
    }
    std::thread::sleep(Duration::from_millis(100));
    drop(running);
    await_empty(scratch.path());
    let pids = project.read("pids");
    assert_eq!(Vec::from_iter(pids.split_whitespace().filter(|pid| is_running(pid))), [""; 0]);
}

#[test]
#[cfg_attr(not(has = "mounts"), ignore = "needs the right to mount")]
fn on_a_full_disk_nothing_is_lost_and_nothing_passes_unsaid() {
    let project = with_baselines(1);
    project.run(&format!("cp -r {BASELINES} before && mkdir full after"));
    let fill = |folder: &str| {
        format!(
            "mount -t tmpfs -o size=64k none {folder}; cp before/* {folder}; cat /dev/zero > {folder}/rest || trap 'cp {folder}/*.snap after' EXIT"
        )
    };
    let accept = project.heapcheck("accept").env("SIZE", "9000").with_mounts(&fill(BASELINES));
    accept.exits(3).says("No space left on device").says("free some space");
    project.run("diff -r before after");
    let junit = project.heapcheck("test --junit full/junit.xml").env("SIZE", "1000");
    junit.with_mounts(&fill("full")).exits(3).says("No space left on device");
    let record = project.heapcheck("run --record full/heap.db -- true").with_mounts(&fill("full"));
    assert!(
        matches!(record.ends(), (Some(2 | 3), outcome) if outcome.stderr.contains("full/heap.db"))
    );
    let elsewhere = project.heapcheck("run -- true").env("TMPDIR", project.path().join("full"));
    elsewhere.with_mounts(&fill("full")).exits(0);
}

#[test]
#[cfg_attr(not(has = "mounts"), ignore = "needs the right to mount")]
fn in_a_read_only_tree_checks_work_and_accepting_says_why_not() {
    let project = with_baselines(1);
    let mounts = "mount --bind . .; mount -o remount,bind,ro \"$PWD\"; cd \"$PWD\"; mount --bind target target; mount -o remount,bind,rw target";
    let run = |words, size| project.heapcheck(words).env("SIZE", size).with_mounts(mounts);
    run("test", "1000").exits(0);
    run("test", "9000").exits(1).says("over its baseline").says("Read-only file system");
    run("accept", "9000").exits(3).says("Read-only file system");
}

#[test]
fn two_commands_at_once_agree_with_one() {
    let project = with_baselines(6);
    let expected = baselines(&project);
    project.run(&format!("rm -r {BASELINES}"));
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| project.heapcheck("accept").env("SIZE", "1000").exits(0));
        }
    });
    assert_eq!((project.files(BASELINES).len(), baselines(&project)), (6, expected));
}

#[test]
#[cfg_attr(not(has = "root"), ignore = "needs root")]
fn an_ordinary_user_gets_the_line_and_the_holder() {
    let source = "#include <stdlib.h>\nvoid **kept; int main(void) { kept = malloc(8); *kept = malloc(33); return !malloc(77); }";
    let project = Project::empty().with_program("leaks", source, "-fno-builtin");
    project.run(&format!("chmod 777 . && cp '{PROGRAM}' cargo-heapcheck"));
    let as_nobody = "exec setpriv --reuid=65534 --regid=65534 --clear-groups ./cargo-heapcheck run --deny lost -- ./leaks";
    let outcome = project.heapcheck("run").through_shell(as_nobody).exits(1);
    outcome.says("leaks.c:2").says("77 B").says("held by kept");
}

#[test]
fn paths_may_have_spaces_colons_and_accents() {
    let (project, folder) = (Project::empty(), "größe: 1 é");
    let source = [LEAKING_TEST, &sized_tests(1).replace("test_0", "größe")].concat();
    project.write(&format!("{folder}/Cargo.toml"), "[package]\nname = 'app'\nedition = '2024'\n");
    project.write(&format!("{folder}/src/lib.rs"), source);
    project.write(&format!("{folder}/heapcheck.toml"), WITH_BASELINES);
    // Cargo itself refuses a colon in the path of its target folder.
    let run = |words| {
        let inside = project.path().join(folder);
        let command = heapcheck(&inside, words).env("SIZE", "10").env("TMPDIR", &inside);
        command.env("CARGO_TARGET_DIR", project.path().join("tärget folder"))
    };
    run("accept größe").exits(0);
    let outcome = run("test").exits(1);
    assert_eq!(outcome.says("src/lib.rs:3 keeps 40 B").verdicts(), ["größe pass", "leaks fail"]);
}
