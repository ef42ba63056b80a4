//! Idle budgets, and the probes that explain a breach.

use std::collections::BTreeMap;
use std::io::Read;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::command::{PROGRAM, findings, fixture, functions, has_tool, isolated, list, text};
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
}

#[test]
fn calls_give_the_collectors_callers_its_time_and_the_script() {
    let project = stories();
    let report = probe(&project, "calls browser:collect* --time 1s -- ./browser");
    assert_eq!(first_stack(&report)[..3], ["collect_garbage", "run_script", "fire_timers"]);
    let [cpu, wall] = ["cpu", "wall"].map(|it| report["functions"][0][it].as_u64().unwrap());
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
    assert_eq!(first_stack(&report)[1..3], ["check_http", "main"]);
    assert_eq!([list(&report["syscalls"]).len(), list(&report["values"]).len()], [1, 1]);
}

#[test]
fn counts_agree_with_strace() {
    if has_tool("strace -V", "the counts of system calls") {
        let project = with_fixture("steady");
        project.run("strace -c -U name,calls,errors -o counts ./steady");
        let (listing, report) = (project.read("counts"), probe(&project, "syscalls -- ./steady"));
        let theirs = BTreeMap::from_iter(listing.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            let (name, calls) = (words.next()?, words.next()?.parse().ok()?);
            Some((name, [calls, words.next().map_or(0, |it| it.parse().unwrap())]))
        }));
        let counts = |row: &Value| ["calls", "failed"].map(|it| row[it].as_u64().unwrap());
        let ours = list(&report["syscalls"]).iter().map(|row| (text(&row["syscall"]), counts(row)));
        assert_eq!(BTreeMap::from_iter(ours.chain([("total", counts(&report))])), theirs);
    }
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

fn patient(project: &Project) -> Child {
    let mut command = isolated(project.path().join("patient"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    child
}

#[test]
fn a_process_outlives_probes_that_end_are_interrupted_or_are_killed() {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let condition = format!("[ $(id -u) = 0 ] || [ 0{} = 0 ]", scope.trim());
    if !has_tool(&condition, "attaching to a process") {
        return;
    }
    let project = with_fixture("patient");
    let mut child = patient(&project);
    let pid = child.id();
    for _ in 0..5 {
        for name in ["calls counted", "syscalls", "cpu"] {
            probe(&project, &format!("{name} --time 50ms --pid {pid}"));
        }
    }
    for (name, signal) in [("calls counted", "INT"), ("syscalls", "KILL"), ("cpu", "KILL")] {
        let mut command = isolated(PROGRAM);
        command.args(format!("probe {name} --each-second --time 1h --pid {pid}").split(' '));
        let mut probe = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(probe.stderr.take().unwrap()));
        assert!(lines.any(|line| line.unwrap().contains("Second 1:")));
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
