//! Idle budgets, and the probes that explain a breach.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::command::{PROGRAM, findings, fixture, functions, isolated, list, text};
use crate::project::Project;

fn with_fixture(name: &str) -> Project {
    let source = std::fs::read_to_string(fixture(&format!("probes/{name}.c"))).unwrap();
    Project::empty().with_program(name, &source, "")
}

fn stories() -> Project {
    let project = Project::copy_of("examples/idle");
    project.run("gcc -g browser.c -o browser && gcc -g vnc.c -o vnc");
    project
}

/// Gives the report. `before` is a wrapper.
#[track_caller]
fn probe_through(project: &Project, before: &str, words: &str) -> Value {
    let words = words.replacen(' ', " --report probe.json ", 1);
    project.run(&format!("{before} '{PROGRAM}' probe {words}"));
    serde_json::from_str(&project.read("probe.json")).unwrap()
}

#[track_caller]
fn probe(project: &Project, words: &str) -> Value {
    probe_through(project, "", words)
}

fn first_stack(report: &Value) -> Vec<&str> {
    functions(&report["stacks"][0]).collect()
}

#[test]
fn the_idle_check_fails_on_both_stories_and_passes_on_their_fixes() {
    let project = stories();
    let outcome = project.heapcheck("loop").exits(1);
    outcome.says("is not idle: it uses").says("mark_cells at browser.c:15");
    outcome.says("× accept, failing with EINVAL").says("/vnc.log").says("check_http at vnc.c");
    assert!(!outcome.stderr.contains("accept in tracer.so"));
    for name in ["browser", "vnc"] {
        assert_eq!(findings(outcome.check(name)), ["idle"]);
    }
    let outcome = project.heapcheck("loop").env("FIXED", "1").exits(0);
    assert_eq!(outcome.check("vnc")["idle"][0]["syscalls"], 0.0);
}

#[test]
fn samples_lead_to_the_collector_with_and_without_perf() {
    let source = std::fs::read_to_string(fixture("holders/forbid_ptrace.c")).unwrap();
    let project = stories().with_program("forbid", &source, "-DFORBIDDEN=SYS_perf_event_open");
    for before in ["", "./forbid"] {
        let report = probe_through(&project, before, "cpu --time 2s --record cpu.db -- ./browser");
        assert_eq!(report["modules"][0]["module"], "browser", "{report}");
        assert_eq!(
            first_stack(&report)[..4],
            ["mark_cells", "collect_garbage", "run_script", "fire_timers"]
        );
        assert!(
            before.is_empty() || text(&report["notes"][0]).contains("`perf_event_open` failed")
        );
        project.run(&format!("'{PROGRAM}' show cpu.db flame | grep -q collect_garbage"));
    }
    let size =
        |flags| format!("$('{PROGRAM}' export cpu.db --format pprof {flags} | zcat | wc -c)");
    project.run(&format!("[ {} -lt {} ]", size("--stack nothing_like_it"), size("")));
}

#[test]
fn calls_give_the_collectors_callers_its_time_and_the_script() {
    let project = stories();
    let report = probe(&project, "calls browser:collect* --time 1s -- ./browser");
    assert_eq!(first_stack(&report)[..3], ["collect_garbage", "run_script", "fire_timers"]);
    let [cpu, wall] = ["cpu", "wall"].map(|clock| report["functions"][0][clock].as_u64().unwrap());
    assert!(cpu > 0 && wall > 0, "{report}");
    let report = probe(&project, "calls run_script --string 0 --time 1s -- ./browser");
    assert_eq!(report["values"][0]["value"], "ticker.js");
}

#[test]
fn system_calls_lead_to_the_failing_accept_and_the_log() {
    let project = stories();
    let report = probe(&project, "syscalls --written --time 1s -- ./vnc");
    let failure = &report["errors"][0];
    assert_eq!([&failure["syscall"], &failure["errno"]], ["accept", "EINVAL"]);
    assert!(text(&report["files"][0]["path"]).ends_with("/vnc.log"));
    assert_eq!(report["written"][0]["text"], "accept: Invalid argument\n");
    let report = probe(&project, "syscalls --failed --stack check_ --value 0 --time 1s -- ./vnc");
    // Newer versions of glibc have several frames of their own.
    let own = first_stack(&report)
        .into_iter()
        .skip_while(|name| matches!(*name, "" | "accept") || name.starts_with("__"));
    assert_eq!(Vec::from_iter(own.take(2)), ["check_http", "main"]);
    assert_eq!([list(&report["syscalls"]).len(), list(&report["values"]).len()], [1, 1]);
}

#[test]
#[cfg_attr(not(has = "strace"), ignore = "needs strace")]
fn counts_agree_with_strace() {
    let project = with_fixture("steady");
    project.run("strace -c -U name,calls,errors -o counts ./steady");
    let (listing, report) = (project.read("counts"), probe(&project, "syscalls -- ./steady"));
    let theirs = BTreeMap::from_iter(listing.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let (name, calls) = (words.next()?, words.next()?.parse().ok()?);
        Some((name, [calls, words.next().map_or(0, |failed| failed.parse().unwrap())]))
    }));
    let counts = |row: &Value| ["calls", "failed"].map(|column| row[column].as_u64().unwrap());
    let ours = list(&report["syscalls"]).iter().map(|row| (text(&row["syscall"]), counts(row)));
    assert_eq!(BTreeMap::from_iter(ours.chain([("total", counts(&report))])), theirs);
}

#[test]
fn threads_forks_and_signals_keep_their_behaviour_and_every_call_counts() {
    let project = with_fixture("family");
    for (words, calls) in [
        ("calls counted", Some(2321)),
        ("calls libz:zlibVersion", Some(2)),
        ("syscalls", None),
        ("cpu", None),
    ] {
        let report = probe(&project, &format!("{words} -- ./family"));
        assert_eq!(report["exit"], 7, "{words}");
        assert!(calls.is_none_or(|calls| report["calls"] == calls), "{words}: {}", report["calls"]);
    }
}

/// Returns once the program has written a byte. It runs until its input is closed.
fn start(project: &Project, name: &str, arguments: &[&str]) -> Child {
    let mut command = isolated(project.path().join(name));
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    child
}

/// A probe that is still running, and has said `awaited`.
#[track_caller]
fn probe_until(project: &Project, words: &str, awaited: &str) -> Child {
    let mut command = isolated(PROGRAM);
    command.arg("probe").args(words.split(' ')).current_dir(project.path());
    let mut probe = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(probe.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(awaited)), "{words}");
    probe
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_process_outlives_probes_that_end_are_interrupted_or_are_killed() {
    let project = with_fixture("patient");
    let mut child = start(&project, "patient", &[]);
    let pid = child.id();
    for _ in 0..5 {
        for name in ["calls counted", "syscalls", "cpu"] {
            probe(&project, &format!("{name} --time 50ms --pid {pid}"));
        }
    }
    for (name, signal) in [("calls counted", "INT"), ("syscalls", "KILL"), ("cpu", "KILL")] {
        let words = format!("{name} --each-second --time 1h --pid {pid}");
        let mut probe = probe_until(&project, &words, "Second 1:");
        if name == "syscalls" {
            project.run(&format!(
                "'{PROGRAM}' probe syscalls --pid {pid} 2>&1 | grep 'is tracing it'"
            ));
        }
        project.run(&format!("kill -{signal} {}", probe.id()));
        probe.wait().unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn suspending_a_probe_ends_it_and_frees_the_process() {
    let project = with_fixture("ticking");
    let mut child = start(&project, "ticking", &[]);
    let words = format!("calls counted --time 1h --pid {}", child.id());
    let mut probe = probe_until(&project, &words, "its own handler");
    project.run(&format!("kill -TSTP {}", probe.id()));
    assert!(probe.wait().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_program_that_was_rebuilt_is_probed_as_it_runs() {
    let project = with_fixture("ticking");
    let mut child = start(&project, "ticking", &[]);
    project.run("rm ticking && gcc -g -DSHIFTED ticking.c -o ticking");
    let report = probe(&project, &format!("calls counted --time 300ms --pid {}", child.id()));
    assert_eq!(report["functions"][0]["module"], "ticking");
    assert_eq!(first_stack(&report)[..3], ["counted", "tick", "main"]);
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
fn two_programs_at_one_path_each_get_their_own_breakpoints() {
    let project = with_fixture("ticking").with("both.sh", "./ticking; mv new ticking; ./ticking");
    project.run("gcc -g -DSHIFTED ticking.c -o new");
    let report = probe(&project, "calls counted -- sh both.sh");
    assert_eq!([&report["exit"], &report["calls"]], [7, 2]);
    assert_eq!(list(&report["functions"]).len(), 2);
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_process_is_followed_after_its_main_thread_has_ended() {
    let project = with_fixture("ticking");
    let mut child = start(&project, "ticking", &["thread"]);
    let words = format!("calls counted --each-second --time 1h --pid {}", child.id());
    let mut probe = probe_until(&project, &words, "counted");
    assert_eq!(child.wait().unwrap().code(), Some(7));
    assert!(probe.wait().unwrap().success());
}

#[test]
fn a_command_that_becomes_a_daemon_is_probed_and_ended() {
    let project = with_fixture("ticking");
    for name in ["syscalls", "cpu"] {
        let report = probe(&project, &format!("{name} --time 500ms -- ./ticking daemon"));
        assert!(report["seconds"].as_f64().unwrap() >= 0.5);
        project.run("[ ! -e /proc/$(cat daemon) ]");
        if name == "cpu" {
            assert!(report["user"] != 0 || report["kernel"] != 0, "{report}");
            assert!(
                list(&report["modules"]).iter().any(|row| row["module"] == "[vdso]"),
                "{report}"
            );
        }
    }
}

#[test]
fn a_pattern_that_cannot_count_says_so() {
    let project = with_fixture("steady");
    let mut waiting = probe_until(&project, "calls nothing_like_it -- sleep 60", "so far");
    project.run(&format!("kill {}", waiting.id()));
    waiting.wait().unwrap();
    project.run(&format!("'{PROGRAM}' probe calls strlen -- ./steady 2>&1 | grep 'loader picks'"));
}

#[test]
fn a_report_goes_through_links_and_pipes() {
    let project = with_fixture("steady").with("real", "");
    let probe = format!("timeout 60 '{PROGRAM}' probe syscalls --report");
    project.run(&format!("ln -s real link && {probe} link -- ./steady && [ -L link -a -s real ]"));
    project.run(&format!(
        "mkfifo pipe; {probe} pipe -- ./steady & timeout 60 cat pipe > read; wait; [ -p pipe -a -s read ]"
    ));
}

#[test]
fn mistakes_name_the_way_out() {
    let project = with_fixture("steady");
    for (words, advice) in [
        ("calls nothing_like_it -- ./steady", "no function matches"),
        ("calls '*' -- ./steady", "the most is 200"),
        ("cpu -- ./missing", "cannot start"),
        ("syscalls -- ./missing", "cannot start"),
        ("syscalls --only opne -- ./steady", "no system call has that name"),
        ("cpu --pid 999999999", "no process has the id"),
    ] {
        project
            .run(&format!("'{PROGRAM}' probe {words} 2> said; [ $? = 2 ] && grep '{advice}' said"));
    }
}
