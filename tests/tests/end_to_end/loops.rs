//! Loops, against a small server that misbehaves to order.

use crate::command::{Outcome, findings, fixture, text};
use crate::project::{LEAKING_TEST, Project};

pub fn with_server(project: Project) -> Project {
    project.with_program("server", &std::fs::read_to_string(fixture("loops/server.c")).unwrap(), "")
}

/// A loop `a`, with `keys`, and a process `s` that `run` starts.
fn config(run: &str, keys: &str) -> String {
    let step = if keys.contains("step") { "" } else { "step = './server ask'" };
    let most = if keys.contains("max-iterations") { "" } else { "max-iterations = 200" };
    format!(
        "[loop.a]\n{step}\n{most}\nsettle.quiet = '1ms'\ntime = '10min'\n{keys}\n[[loop.a.process]]\nname = 's'\nrun = '{run}'\nready.port = true\n"
    )
}

#[track_caller]
fn check(run: &str, keys: &str, status: i32) -> Outcome {
    with_server(Project::empty())
        .with("heapcheck.toml", config(run, keys))
        .heapcheck("loop")
        .exits(status)
}

fn roles(outcome: &Outcome) -> Vec<(&str, f64)> {
    outcome
        .processes()
        .iter()
        .map(|role| (text(&role["name"]), role["growth"]["bytes"].as_f64().unwrap()))
        .collect()
}

#[test]
fn a_clean_server_runs_what_was_asked_and_a_cache_runs_on_until_it_is_full() {
    assert_eq!(check("./server", "iterations = 30", 0).says("s ▁▁▁").check("a")["iterations"], 30);
    let iterations = check("./server cache", "max-iterations = 2000", 0).check("a")["iterations"]
        .as_i64()
        .unwrap();
    assert!((251..2000).contains(&iterations), "{iterations}");
    assert_eq!(check("./server cache", "max-iterations = 100", 3).verdicts(), ["a still-growing"]);
}

#[test]
fn the_workers_of_a_daemon_are_one_role() {
    assert_eq!(
        roles(&check("./server daemon workers leak", "", 1)),
        [("s", 0.0), ("s/worker", 40.0)]
    );
    assert_eq!(roles(&check("./server leak; true", "", 1)), [("s", 40.0)]);
}

#[test]
fn a_process_that_dies_is_an_error_though_the_steps_succeed() {
    let step = "step = './server ask || true'";
    check("./server crash", step, 3).says("`s` was killed by SIGSEGV");
    check("./server daemon quit", step, 3).says("`s` exited with status 0");
    check("./server crash; sleep 600", &format!("{step}\nwarmup = 50"), 3).says("`s` was killed");
    check("./server workers crash", "max-iterations = 48", 3).says("`s/worker` was killed");
    check("echo no such option; exit 7", "", 3)
        .says("`s` exited with status 7 before it was ready")
        .says("| no such option");
}

#[test]
fn a_step_that_fails_or_hangs_and_a_process_that_is_never_ready_show_their_output() {
    let failing = "step = 'echo at $HEAPCHECK_ITERATION; test $HEAPCHECK_ITERATION != 000012'";
    check("./server", failing, 3)
        .says("the step exited with status 1 in iteration 12")
        .says("| at 000012");
    check("./server", "step = 'echo stuck; sleep 600'\ntimeout = '2s'", 3)
        .says("the step did not end within 2s")
        .says("| stuck");
    check("echo starting; sleep 600", "timeout = '1s'", 3)
        .says("`s` was not ready within 1s: nothing listens")
        .says("| starting");
}

#[test]
fn an_untraced_process_is_no_pass() {
    let source = std::fs::read_to_string(fixture("loops/server.c")).unwrap();
    let project = with_server(Project::empty()).with_program("static", &source, "-static");
    for run in ["./static", "./static; true", "./static daemon"] {
        project.write("heapcheck.toml", config(run, ""));
        project.heapcheck("loop").exits(3).says("`static` is statically linked");
    }
}

#[test]
fn values_reach_commands_as_variables_and_never_as_text() {
    let project = with_server(Project::empty()).with(
        "sub/heapcheck.toml",
        r#"
        [loop.a]
        step = 'printf "%s|%s|%s\n" "$WORD" "$OURS" "$LD_PRELOAD" > seen; test -d "$HEAPCHECK_TMP"'
        env = { OURS = "$(false) 'x'" }
        warmup = 0
        iterations = 8
        settle.until = "test -s seen"
        [[loop.a.process]]
        run = "echo 'word: ; touch injected'; exec ../server"
        ready = { output = '^word: (?<WORD>.*)$', port = true, command = 'test -n "$WORD"' }
        "#,
    );
    project.heapcheck("loop --config-file sub/heapcheck.toml").exits(0);
    assert_eq!(project.read("sub/seen"), "; touch injected|$(false) 'x'|\n");
    assert_eq!(project.files("sub"), ["heapcheck.toml", "seen"]);
}

#[test]
fn flags_describe_a_loop_without_a_file() {
    let project = with_server(Project::empty());
    let flags = |more: &str| {
        let words = format!("loop --ready-port --settle 1ms --max-iterations 200 {more} --start");
        project.heapcheck(&words).arg("./server leak").arg("--step").arg("./server ask")
    };
    flags("").exits(1).says("`server` grows by 40 B");
    flags("--growth 40").exits(0).says("within its budget of 40 B");
    project.heapcheck("loop --start true").exits(2).says("--step");
    project.heapcheck("loop").exits(2).says("no loop is declared");
}

#[test]
fn budgets_allowances_and_baselines_hold_for_each_process() {
    let keys = "iterations = 30\npeak = 1000\nallocated = 1040\nbaseline = true";
    let allow = "[[allow]]\nstack = ['planted_leak']\nreason = 'planted'";
    let project =
        with_server(Project::empty()).with("heapcheck.toml", config("./server leak", keys) + allow);
    project.heapcheck("accept").exits(0).says("1 with allowed growth (40 B per iteration)");
    let baseline = project.read("heapcheck-baselines/loop--a.snap");
    assert!(baseline.contains("s: answer | void* | live 0 B | peak 1000 B | allocated 1000 B | allocations 1 | growth 0 B"), "{baseline}");
    project.heapcheck("loop").exits(0);
    project.edit("server.c", "malloc(1000)", "malloc(9000)");
    project.run("gcc -g server.c -o server");
    project.edit("heapcheck.toml", "name = 's'", "name = 's'\nallocated = '1 MB'");
    let outcome = project.heapcheck("loop a").exits(1);
    assert_eq!(
        findings(outcome.says("in `s`, `peak` is 9,000 B").check("a")),
        ["budget", "baseline"]
    );
    project.edit("heapcheck.toml", "loop.a", "loop.b");
    project.heapcheck("accept --prune").exits(1).says("Removed heapcheck-baselines/loop--a.snap");
}

#[test]
fn the_bare_command_checks_tests_and_loops_and_loops_do_not_collide() {
    let one = config("./server", "iterations = 20");
    let loops =
        [one.clone(), one.replace("loop.a", "loop.b"), one.replace("loop.a", "loop.c")].concat();
    let project = with_server(Project::library(LEAKING_TEST)).with("heapcheck.toml", loops);
    assert_eq!(
        project.heapcheck("--test-threads=3").exits(1).verdicts(),
        ["a pass", "leaks fail", "b pass", "c pass"]
    );
    assert_eq!(project.heapcheck("--exact b").exits(0).verdicts(), ["b pass"]);
    assert_eq!(project.heapcheck("test --list").exits(0).stdout, "app leaks\n");
    assert_eq!(project.heapcheck("loop --list --partition slice:1/2").exits(0).stdout, "a\nc\n");
    project.heapcheck("loop d").exits(2).says("the loops are `a`, `b`, `c`");
}

#[test]
fn a_fixed_port_that_is_taken_is_an_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let words = format!(
        "loop --start true --step true --ready-port {}",
        listener.local_addr().unwrap().port()
    );
    Project::empty().heapcheck(&words).exits(3).says("is in use before `true` has started");
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs python3")]
fn a_runtime_with_a_heap_of_its_own_gets_a_note() {
    let notes = |allocator| {
        let project = Project::empty();
        let command = project.heapcheck(
            "loop --iterations 8 --settle 200ms --warmup 0 --step true --ready-output up --start",
        );
        let outcome = command
            .arg("python3 -uc 'import time; print(\"up\"); time.sleep(600)'")
            .env("PYTHONMALLOC", allocator)
            .exits(0);
        outcome.says("no process allocated in any step").checks()[0]["notes"].to_string()
    };
    assert!(notes("pymalloc").contains("set PYTHONMALLOC=malloc"));
    assert!(!notes("malloc").contains("Python"));
}

#[test]
fn workers_that_gain_and_are_replaced_get_a_note() {
    check("./server workers leak retire", "", 0).says("of `s/worker` gained memory and then ended");
}
