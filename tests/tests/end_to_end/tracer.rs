//! The tracer is exact, or refuses, where a program gets in the way of its hooks.

use std::mem::offset_of;

use heapcheck_tracer::ledger::{HEADER_BYTES, Ring};

use crate::command::{Heapcheck, Outcome, functions, list, live_below, sites};
use crate::project::Project;
use crate::resources::leaks;

/// A copy of the fixtures, in which `script` has built some.
#[track_caller]
fn built(script: &str) -> Project {
    let project = Project::copy_of("tests/fixtures/tracer");
    project.run(script);
    project
}

/// A loop against the project's build of `server.c`, with more `entries` in its configuration.
fn serve(project: &Project, entries: &str) -> Heapcheck {
    let keys = "step = 'printf x > ask; head -c 1 answer'\nmax-iterations = 200\ntime = '10min'";
    let process = "name = 's'\nrun = './server'\nready.output = 'ready'";
    let config =
        format!("{entries}\n[loop.a]\n{keys}\nsettle.quiet = '1ms'\n[[loop.a.process]]\n{process}");
    project.write("heapcheck.toml", config);
    project.heapcheck("loop")
}

/// The live bytes and blocks below a function.
fn live_in(outcome: &Outcome, function: &str) -> (i64, i64) {
    live_below(&outcome.checks()[0], |name| name == function)
}

#[test]
fn each_form_of_new_counts_once() {
    let project = built("g++ -g -std=c++17 -pthread forms.cpp -o forms");
    let outcome = project.heapcheck("run --allocations 1000 -- ./forms").exits(0);
    for (function, bytes, blocks) in [
        ("single", 80, 10),
        ("array", 10_000, 10),
        ("nothrow_single", 80, 10),
        ("nothrow_array", 10_000, 10),
        ("aligned_array", 1280, 10),
        ("aligned_nothrow_array", 1280, 10),
        ("first_on_its_thread", 10_000, 10),
        ("after_the_handler", 1 << 28, 1),
    ] {
        assert_eq!(live_in(&outcome, function), (bytes, blocks), "{function}");
    }
    // The only blocks that are freed are the ten in which `std::thread` passes on its function.
    let process = &outcome.processes()[0];
    assert_eq!(process["allocations"], process["live"]["blocks"].as_i64().unwrap() + 10);
}

#[test]
fn the_blocks_of_a_replaced_operator_new_are_told_apart_or_refused() {
    let build = |spacing| format!("g++ -g -shared -fPIC -DSPACING={spacing} pool.cpp -o pool.so");
    let project = built(&format!("{} && g++ -g pool_user.cpp ./pool.so -o user", build(8)));
    let outcome = project.heapcheck("run -- ./user").exits(0);
    assert_eq!(live_in(&outcome, "fill"), (4000, 1000));
    assert_eq!(live_in(&outcome, "make_arena"), (100_000, 1));
    project.run(&build(4));
    project.heapcheck("run -- ./user").exits(3).says("too close together");
}

#[test]
fn a_vfork_child_leaves_its_parents_descriptors_as_they_are() {
    let project = built("gcc -g server.c vfork_descriptors.c -o server");
    let outcome = serve(&project, "").exits(1);
    assert_eq!(leaks(outcome.check("a")), ["fds 1.0 vfork_descriptors.c:7"]);
}

#[test]
fn a_thread_keeps_the_state_that_its_vfork_child_has_taken() {
    let project = built("gcc -g -pthread vfork_state.c -o program");
    assert_eq!(live_in(&project.heapcheck("run -- ./program").exits(0), "allocating"), (30, 2));
}

#[test]
fn a_mapping_of_a_file_counts_unless_it_is_the_runtimes() {
    let project = Project::library(include_str!("../../fixtures/tracer/mappings.rs"));
    let outcome = project.heapcheck("test --max-iterations 300 --time 10min").exits(1);
    assert_eq!(outcome.verdicts(), ["forgets fail", "unmaps pass", "uses_the_runtimes_files pass"]);
    assert_eq!(leaks(outcome.check("forgets")), ["mappings 1.0 lib.rs:21"]);
}

#[test]
fn a_scan_waits_for_the_whole_of_a_reallocation_in_a_traced() {
    let project = built("gcc -g -pthread slow_move.c -o program");
    for moment in ["before", "within", "after"] {
        let outcome = project.heapcheck(&format!("run -- ./program {moment}")).exits(0);
        assert_eq!(live_in(&outcome, "work"), (4800, 101), "{moment}");
        assert_eq!(outcome.processes()[0]["lost"]["blocks"], 0, "{moment}");
    }
}

#[test]
fn a_declared_function_is_found_while_other_libraries_are_unloaded() {
    let project = built(
        "library() { echo \"$2\" | gcc -shared -fPIC -O2 -o $1.so -x c - -x none $3; } &&
         library first '' && cp first.so second.so && library real 'long take(void) { return 7; }' &&
         library relay 'long take(void); long relay(void) { return take(); }' ./real.so &&
         gcc -g -rdynamic server.c unloading.c -o server",
    );
    let entry = "[[resource]]\nname = 'handle'\noptional = true
        acquire = { function = 'take', handle = 'return' }
        release = { function = 'give', handle = 'arg0' }";
    serve(&project, entry).exits(0);
}

#[test]
fn statics_of_the_program_keep_the_address_of_errno() {
    let project = Project::library(include_str!("../../fixtures/tracer/errno_statics.rs"));
    let outcome = project.heapcheck("test").env("RUSTFLAGS", "-Cstrip=symbols").exits(0);
    assert_eq!(outcome.verdicts(), ["keeps_the_address pass"]);
    assert!(list(&outcome.checks()[0]["notes"]).is_empty(), "{}", outcome.stderr);
}

#[test]
fn a_jump_is_an_error_only_if_it_leaves_a_hook() {
    let project = built("gcc -g -rdynamic -fno-builtin jumps.c -o program");
    let run = |ending| project.heapcheck(&format!("run -- ./program {ending}"));
    for ending in ["siglongjmp", "builtin"] {
        run(ending).exits(3).says("jumped out of an allocation");
    }
    for ending in ["return", "outside"] {
        assert_eq!(live_in(&run(ending).exits(0), "afterwards"), (50, 1), "{ending}");
    }
}

#[test]
fn a_damaged_ring_is_refused_as_such_and_not_waited_for() {
    let project = built("gcc -fno-builtin damaged_ring.c -o program");
    let offset = HEADER_BYTES + offset_of!(Ring, written);
    let run = project.heapcheck(&format!("run --peak 1GiB -- ./program {offset}"));
    run.exits(3).says("overwritten the tracer's ledger");
}

#[test]
#[cfg_attr(not(has = "valgrind"), ignore = "needs valgrind")]
fn what_valgrind_generates_for_the_c_runtime_suppresses_those_blocks_alone() {
    let project = built(
        "gcc -g -w -fno-builtin -pthread runtime_leaks.c -o program &&
         valgrind -q --leak-check=full --show-leak-kinds=all --run-libc-freeres=no \\
         --gen-suppressions=all ./program 2>&1 | sed -n '/^{/,/^}/p' | grep -v match-leak > all.supp",
    );
    project.write("heapcheck.toml", "[import]\nsuppressions = ['all.supp']");
    let outcome = project.heapcheck("run -- ./program more").exits(0);
    let rest = sites(&outcome.checks()[0]).filter(|site| site["allowed"].is_null());
    let rest = Vec::from_iter(rest.map(|site| Vec::from_iter(functions(site))));
    assert!(matches!(&rest[..], [stack] if stack[0] == "other_worker"), "{rest:?}");
}
