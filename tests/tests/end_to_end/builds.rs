//! However a program is built, its leak is exact, and has its line wherever there is debug info.

use crate::command::{Heapcheck, Outcome, growth};
use crate::project::{CLEAN_TEST, LEAKING_TEST, Project};

pub const LINE: &str = "src/lib.rs:3 keeps 40 B";

pub fn with_profile(settings: &str) -> Project {
    let manifest = format!("[package]\nname = 'app'\nedition = '2024'\n[profile.dev]\n{settings}");
    Project::library(&[LEAKING_TEST, CLEAN_TEST].concat()).with("Cargo.toml", manifest)
}

#[track_caller]
pub fn measure(command: Heapcheck) -> Outcome {
    let outcome = command.exits(1);
    assert_eq!(outcome.verdicts(), ["clean pass", "leaks fail"]);
    assert_eq!(growth(outcome.check("leaks")), 40.0);
    outcome
}

#[test]
fn debug_info_may_be_split() {
    for split in ["unpacked", "packed"] {
        let project = with_profile(&format!("split-debuginfo = '{split}'"));
        measure(project.heapcheck("test")).says(LINE).says("type: Box<[u8; 40]>");
    }
}

fn measure_compressed(method: &str) {
    let flags = format!("-Clink-arg=-Wl,--compress-debug-sections={method} -Clinker-features=-lld");
    let outcome = measure(with_profile("").heapcheck("test").env("RUSTFLAGS", flags));
    outcome.says(LINE).says("type: Box<[u8; 40]>");
}

#[test]
fn debug_info_may_be_compressed_with_zlib() {
    measure_compressed("zlib");
}

#[test]
#[cfg_attr(not(has = "ld-zstd"), ignore = "needs a linker that knows zstd")]
fn debug_info_may_be_compressed_with_zstd() {
    measure_compressed("zstd");
}

#[test]
fn split_debug_info_may_have_moved_and_a_types_budget_needs_it() {
    let project = with_profile("split-debuginfo = 'unpacked'");
    let flags = format!("--remap-path-prefix\x1f{}=/elsewhere", project.path().display());
    let check = || {
        let command = project.heapcheck("test").env("CARGO_ENCODED_RUSTFLAGS", &flags);
        command.config("[defaults]\ngrowth = 40\n[[type]]\nname = 'Box<[u8; 40]>'\npeak = 8")
    };
    check().exits(1).says("`peak` for `Box<[u8; 40]>` is 40 B");
    project.run("rm target/debug/deps/*.dwo");
    check().exits(3).says("its split debug info lacks");
}

#[test]
fn a_stripped_binary_has_no_line_and_says_so() {
    for settings in ["strip = 'debuginfo'", "strip = true\nopt-level = 3"] {
        measure(with_profile(settings).heapcheck("test")).says("there is no debug info");
    }
}

#[test]
fn panics_may_abort() {
    let program = LEAKING_TEST.replace("#[test]\nfn leaks", "\nfn main");
    let project = with_profile("panic = 'abort'").with("src/main.rs", program);
    measure(project.heapcheck("test")).says(LINE);
    project.heapcheck("run --bin app --deny lost").exits(1).says("src/main.rs:3");
}

#[test]
fn std_may_be_a_shared_library() {
    measure(with_profile("").heapcheck("test").env("RUSTFLAGS", "-Cprefer-dynamic")).says(LINE);
}

#[test]
#[cfg_attr(not(has = "nightly"), ignore = "needs a nightly toolchain")]
fn the_compiler_may_be_nightly() {
    let project = with_profile("");
    let nightly =
        "export RUSTUP_TOOLCHAIN=nightly; export CARGO=$(rustup which cargo); exec \"$@\"";
    measure(project.heapcheck("test").through_shell(nightly)).says(LINE);
    project.run("grep -rq 'rustc version .*-nightly' target/debug/deps");
}

#[test]
fn tests_that_libtest_runs_in_child_processes_are_refused() {
    for settings in ["", "strip = true"] {
        with_profile(settings)
            .heapcheck("test")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTFLAGS", "-Cpanic=abort -Zpanic-abort-tests")
            .exits(3)
            .says("-Zpanic-abort-tests");
    }
}

fn stripped_program(linking: &str) -> Project {
    let source = "#include <stdlib.h>\nvoid *kept; void keep(void) { kept = malloc(33); }\nint main(void) { keep(); }";
    let project = Project::empty().with_program("leaks", source, "-Wl,--build-id=0xabcdef01");
    project.run(&format!("objcopy --only-keep-debug --compress-debug-sections leaks leaks.debug && objcopy -S {linking} leaks"));
    project
}

#[test]
fn a_debug_file_is_found_by_its_link() {
    let project = stripped_program("--add-gnu-debuglink=leaks.debug");
    project.heapcheck("run -- ./leaks").exits(0).says("keep at leaks.c:2");
}

#[test]
#[cfg_attr(
    not(all(has = "mounts", has = "debug-folder")),
    ignore = "needs /usr/lib/debug, and the right to mount"
)]
fn a_debug_file_is_found_by_build_id() {
    let project = stripped_program("");
    project.run("mkdir -p debug/.build-id/ab && mv leaks.debug debug/.build-id/ab/cdef01.debug");
    let command =
        project.heapcheck("run -- ./leaks").with_mounts("mount --bind debug /usr/lib/debug");
    command.exits(0).says("keep at leaks.c:2");
}
