//! `cargo heapcheck run`.

use crate::command::{PROGRAM, in_crates, live_below, text};
use crate::project::Project;

const LEAKS: &str = "#include <stdlib.h>\nvoid *keep(void) { return malloc(77); }\nint main(void) { return !keep(); }\n";

#[test]
fn input_and_output_pass_through() {
    let project = Project::empty();
    let outcome = project
        .heapcheck("run -- sh -c")
        .arg("cat; echo err >&2")
        .through_shell("printf 'a\\0b' | \"$@\"")
        .exits(0);
    assert_eq!(outcome.stdout, "a\0b");
    assert!(outcome.stderr.starts_with("err\n"), "{}", outcome.stderr);
}

#[test]
fn each_process_has_its_own_blocks_and_the_first_comes_first() {
    let project = Project::empty().with_program("leaks", LEAKS, "");
    let outcome = project.heapcheck("run -- sh -c").arg("./leaks; ./leaks; true").exits(0);
    let summary = |process: &serde_json::Value| {
        format!("{} {} {}", text(&process["name"]), process["exit"], process["live"]["bytes"])
    };
    assert_eq!(
        outcome.processes()[1..].iter().map(summary).collect::<Vec<_>>(),
        ["leaks 0 77", "leaks 0 77"]
    );
    assert_eq!(outcome.checks()[0]["kind"], "run");
    outcome.says("keep at leaks.c:2");
}

#[test]
fn a_program_that_is_overwritten_later_in_the_run_keeps_its_lines() {
    let project = Project::empty().with_program("leaks", LEAKS, "");
    let outcome = project.heapcheck("run -- sh -c").arg("./leaks; sleep 1; : > leaks").exits(0);
    outcome.says("keep at leaks.c:2");
}

#[test]
fn a_binary_is_built_and_run_as_cargo_would() {
    let outcome = in_crates("run -p libtest --bin greeter -- world").exits(0);
    assert_eq!(outcome.stdout, "hello world from libtest\n");
    assert_eq!(live_below(&outcome.checks()[0], |function| function == "alloc::fmt::format").1, 1);
}

#[test]
fn a_process_that_outlives_the_first_is_awaited_and_then_stopped() {
    let project = Project::empty().with_program("leaks", LEAKS, "");
    let awaited = project.heapcheck("run -- sh -c").arg("(sleep 0.2; ./leaks) &").exits(0);
    assert_eq!(live_below(&awaited.checks()[0], |function| function == "keep"), (77, 1));
    let stopped = project.heapcheck("run --time 1500ms -- sh -c").arg("sleep 600 &").exits(0);
    let sleeper = &stopped.says("were stopped: sleep").processes()[1]["pid"];
    assert!(
        std::fs::read_to_string(format!("/proc/{sleeper}/cmdline")).unwrap_or_default().is_empty()
    );
}

#[test]
fn hundreds_of_children_need_few_descriptors() {
    let project = Project::empty().with_program("leaks", LEAKS, "");
    let heapcheck =
        project.heapcheck("run -- sh -c").arg("for i in $(seq 300); do ./leaks & done; wait");
    let outcome = heapcheck.through_shell("ulimit -n 64; exec \"$@\"").exits(0);
    assert_eq!(live_below(&outcome.checks()[0], |function| function == "keep"), (300 * 77, 300));
}

#[test]
fn an_inner_command_takes_its_children_over() {
    let project = Project::empty().with_program("leaks", LEAKS, "");
    let outer = project.heapcheck("run --").arg(PROGRAM).arg("run").arg("./leaks").exits(0);
    assert!(
        outer
            .says("keep at leaks.c:2")
            .processes()
            .iter()
            .all(|process| process["name"] != "leaks")
    );
}

#[test]
fn another_preloaded_library_and_an_awkward_temporary_folder_do_no_harm() {
    let library = "#include <stdio.h>\n__attribute__((constructor)) static void greet(void) { dprintf(1, \"+\"); }";
    let project = Project::empty().with_program("leaks", LEAKS, "").with_program(
        "extra.so",
        library,
        "-shared -fPIC",
    );
    let outcome = project
        .heapcheck("run -- ./leaks")
        .env("LD_PRELOAD", "./extra.so")
        .env("TMPDIR", project.path())
        .exits(0);
    assert_eq!(
        (outcome.stdout.as_str(), live_below(&outcome.checks()[0], |function| function == "keep")),
        ("++", (77, 1))
    );
}
