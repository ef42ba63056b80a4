//! What cannot be measured is an error that names the cause, and the other checks still run.

use crate::command::{in_crates, text};
use crate::project::{CLEAN_TEST, LEAKING_TEST, Project};

const EMPTY: &str = "int main(void) { return 0; }";

#[test]
fn a_first_iteration_that_fails_crashes_or_hangs_is_an_error() {
    let outcome = in_crates("test -p broken-tests --skip descriptors")
        .config("[[test]]\nmatch = \"hangs\"\ntimeout = \"200ms\"")
        .exits(3);
    assert_eq!(outcome.verdicts(), ["crashes error", "fails error", "hangs error", "is_fine pass"]);
    outcome
        .says("was killed by SIGABRT in its first iteration")
        .says("did not end within 200ms")
        .says("wrong answer");
    assert_eq!(outcome.check("crashes")["processes"][0]["exit"], 134);
    assert!(outcome.check("fails")["processes"][0]["growth"].is_null());
    assert!(
        !outcome.stderr.contains('\x1b') && outcome.stderr.contains("| ::error::"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn using_up_descriptors_is_a_failure() {
    let outcome = in_crates("test -p broken-tests descriptors")
        .through_shell("ulimit -n 150; exec \"$@\"")
        .exits(1);
    assert!(
        text(&outcome.check("loses_descriptors")["reason"])
            .starts_with("runs out of file descriptors")
    );
}

#[test]
fn a_target_that_does_not_build_leaves_the_others_to_run() {
    let project = Project::library(CLEAN_TEST).with("tests/broken.rs", "fn f() { missing() }");
    let outcome = project.heapcheck("test").exits(3);
    assert_eq!(outcome.verdicts(), ["clean pass", "app::broken error"]);
    outcome.says("the build failed: cannot find function `missing`");
}

#[test]
fn a_failing_build_script_is_an_error() {
    let project = Project::library(CLEAN_TEST).with("build.rs", "fn main() { panic!() }");
    assert_eq!(project.heapcheck("test").exits(3).verdicts(), ["build error"]);
}

#[test]
fn a_wrong_selection_is_a_usage_error() {
    let project = Project::library(CLEAN_TEST);
    for words in [
        "test -p absent",
        "test --test absent",
        "test --features absent",
        "test --profile absent",
        "run --bin absent",
    ] {
        project.heapcheck(words).exits(2).says("absent");
    }
    project.heapcheck("test absent").exits(2).says("no test matches");
    project.heapcheck("test --time soon").exits(2).says("is not a duration");
    Project::library("").heapcheck("test").exits(2).says("have no tests");
    Project::empty().heapcheck("test").exits(2).says("could not find `Cargo.toml`");
}

#[test]
fn another_platform_is_an_error() {
    Project::library(CLEAN_TEST)
        .heapcheck("test --target aarch64-apple-darwin")
        .exits(3)
        .says("unsupported platform");
}

#[test]
fn a_static_test_binary_is_an_error() {
    let outcome = Project::library(LEAKING_TEST)
        .heapcheck("test")
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .exits(3);
    assert_eq!(outcome.says("statically linked").verdicts(), ["leaks error"]);
}

#[test]
fn a_static_program_is_an_error_wherever_it_is_started() {
    let project = Project::empty().with_program("fixed", EMPTY, "-static");
    project.heapcheck("run -- ./fixed").exits(3).says("`fixed` is statically linked");
    for script in ["exec ./fixed", "./fixed; true"] {
        project.heapcheck("run -- sh -c").arg(script).exits(3).says("`fixed` is statically linked");
    }
}

#[test]
fn a_sanitizer_build_is_an_error() {
    let project = Project::empty().with_program("checked", EMPTY, "-fsanitize=address");
    project.heapcheck("run -- ./checked").exits(3).says("AddressSanitizer");
}

#[test]
#[cfg_attr(not(has = "root"), ignore = "needs root")]
fn a_setuid_program_is_an_error() {
    let project = Project::empty().with_program("raised", EMPTY, "");
    project.run("chown 65534 raised && chmod u+s raised");
    project.heapcheck("run -- ./raised").exits(3).says("is setuid");
}

#[test]
fn when_the_tracer_has_no_room_the_program_goes_on_and_the_check_is_an_error() {
    let source = "#include <stdio.h>\n#include <stdlib.h>
        int main(void) { for (int i = 0; i < 2000000; i++) if (!malloc(20)) return 1; puts(\"done\"); }";
    let project = Project::empty().with_program("big", source, "-fno-builtin");
    let outcome =
        project.heapcheck("run -- ./big").through_shell("ulimit -f 4096; exec \"$@\"").exits(3);
    assert_eq!(outcome.says("the tracer ran out of room").stdout, "done\n");
    assert!(outcome.processes()[0]["live"].is_null());
}

#[test]
fn a_ledger_that_the_program_overwrites_is_an_error() {
    let source = r#"#include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        int main(void) {
            char line[500], *start, *end;
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (strstr(line, "heapcheck-ledger") && sscanf(line, "%p-%p", &start, &end) == 2)
                    memset(start, 0x7f, end - start);
            _exit(0);
        }"#;
    Project::empty()
        .with_program("wild", source, "")
        .heapcheck("run -- ./wild")
        .exits(3)
        .says("overwritten the tracer's ledger");
}

#[test]
fn a_report_that_cannot_be_written_is_refused_before_any_work() {
    let output = crate::command::isolated(crate::command::PROGRAM)
        .args(["run", "--report", "/dev/null/report.json", "--", "echo", "ran"])
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8(output.stderr).unwrap().contains("/dev/null/report.json"));
}

#[test]
fn more_stacks_than_a_report_can_have_are_an_error() {
    let source = "#include <stdlib.h>
        void descend(int depth) { if (!depth) malloc(1); else { descend(depth - 1); descend(depth - 1); } }
        int main(void) { descend(20); }";
    let project = Project::empty().with_program("wide", source, "-fno-builtin -w");
    project.heapcheck("run -- ./wide").exits(3).says("more than a million stacks");
}
