//! `watch`, on programs that it starts and on processes that are running.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::command::{
    Heapcheck, Outcome, findings, fixture, functions, isolated, list, sites, text,
};
use crate::project::Project;

fn with(name: &str, flags: &str) -> Project {
    let source = std::fs::read_to_string(fixture(&format!("watch/{name}.c"))).unwrap();
    Project::empty().with_program(name, &source, flags)
}

/// A process that the test has started, and that no command may end.
struct Running(Child);

impl Running {
    fn start(project: &Project, script: &str) -> Self {
        let mut command = isolated("sh");
        command.args(["-c", script]).current_dir(project.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    fn until_ready(mut self) -> Self {
        let mut lines = BufReader::new(self.0.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"));
        self
    }

    fn watch(&self, project: &Project, flags: &str) -> Heapcheck {
        project.heapcheck(&format!("watch --pid {} {flags}", self.0.id()))
    }

    fn maps(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/maps", self.0.id())).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Watches for ever longer, until there is a verdict, which takes a busy machine more time.
fn judged(watch: impl Fn(&str) -> Heapcheck) -> (Option<i32>, Outcome) {
    let attempt = |power: u32| watch(&format!("--every 2ms --for {}s", 2 << power)).ends();
    let has_enough = |(_, outcome): &(_, Outcome)| {
        let check = &outcome.checks()[0];
        let samples = check["iterations"].as_u64();
        check["verdict"] != "inconclusive" && samples.is_none_or(|samples| samples >= 200)
    };
    (0..6).map(attempt).find(has_enough).unwrap()
}

#[track_caller]
fn assert_leak(check: &Value) {
    let site = sites(check).next().unwrap_or_else(|| panic!("{check}"));
    assert_eq!((text(&check["kind"]), findings(check)), ("watch", vec!["growth"]));
    assert_eq!((functions(site).next(), text(&site["held_by"][0])), (Some("keep"), "kept"));
}

#[test]
fn a_program_is_scanned_before_it_is_told_to_stop() {
    let project = with("service", "");
    let (status, outcome) = judged(|time| {
        project.heapcheck(&format!("watch {time} --record heap.db -- ./service leak"))
    });
    assert_eq!(status, Some(1), "{}", outcome.stderr);
    assert_leak(&outcome.says("stopped by 15").says("blocks per hour").checks()[0]);
    assert!(project.heapcheck("diff heap.db").exits(0).stdout.contains("keep"));
    let graph = project.heapcheck("show heap.db footprint --stack keep --json").exits(0).rows();
    assert!(graph[graph.len() - 1]["bytes"].as_u64() > graph[0]["bytes"].as_u64());
    assert_eq!(
        project.heapcheck("show heap.db peak --json").exits(0).rows()[1]["function"],
        "keep"
    );
    let holders = project.heapcheck("sql heap.db --csv").arg("SELECT path FROM holders").exits(0);
    assert!(holders.stdout.contains("kept → entry.next"), "{}", holders.stdout);
}

#[test]
fn a_program_that_drops_everything_and_ends_does_not_pass() {
    let project = with("service", "");
    let (status, outcome) = project.heapcheck("watch --every 2ms -- ./service leak 8000").ends();
    assert_ne!(status, Some(0));
    assert_eq!(functions(sites(&outcome.checks()[0]).next().unwrap()).next(), Some("keep"));
}

#[test]
fn ctrl_c_ends_a_watch_with_its_verdict_and_budgets_hold() {
    let project = with("service", "");
    let mut watch =
        project.heapcheck("watch --live 50KiB --every 1ms -- ./service leak").until_it_says("warm");
    project.run(&format!("kill -INT {}", watch.child.id()));
    assert_eq!(watch.child.wait().unwrap().code(), Some(1));
}

#[test]
#[cfg_attr(
    not(all(has = "attaching", has = "jemalloc-archive")),
    ignore = "needs the right to attach, and libjemalloc-dev"
)]
fn a_process_is_left_running_without_the_tracers_memory_and_can_be_watched_again() {
    for flags in ["", "-ljemalloc"] {
        let project = with("service", flags);
        let service = Running::start(&project, "exec ./service leak").until_ready();
        service.watch(&project, "--for 100ms").ends().1.says("attaching has paused");
        let (status, outcome) = judged(|time| service.watch(&project, time));
        assert_eq!(status, Some(1), "{}", outcome.stderr);
        assert_leak(&outcome.checks()[0]);
        while service.maps().contains("heapcheck-ledger") {
            std::thread::yield_now();
        }
        assert_eq!(
            service
                .maps()
                .lines()
                .filter(|line| line.contains("r-xp") && line.contains("attached-"))
                .count(),
            1
        );
    }
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_full_cache_that_replaces_older_blocks_passes() {
    let project = with("service", "");
    let service = Running::start(&project, "exec ./service cache").until_ready();
    let (status, outcome) = judged(|time| service.watch(&project, time));
    assert_eq!(status, Some(0), "{}", outcome.stderr);
    outcome.says("freeing blocks from before the attachment");
}

#[test]
#[cfg_attr(not(has = "mounts"), ignore = "needs the right to mount")]
fn a_process_with_mounts_of_its_own_and_a_deleted_program_has_its_names() {
    let project = with("service", "");
    let script = "exec 3< service; mount -t tmpfs none /tmp; cat <&3 > /tmp/service; chmod +x /tmp/service; exec /tmp/service leak";
    let service =
        Running::start(&project, &format!("exec unshare --mount sh -c '{script}'")).until_ready();
    project.run(&format!("rm /proc/{}/root/tmp/service", service.0.id()));
    assert_leak(&judged(|time| service.watch(&project, time)).1.checks()[0]);
}

/// Every third command is killed, at another moment each time.
pub fn survives_attachments(count: u64) {
    let project = with("busy", "-O2 -pthread");
    let mut busy = Running::start(&project, "exec ./busy");
    while !busy.maps().contains("libc") {
        std::thread::yield_now();
    }
    let mut longest = Duration::ZERO;
    for round in 0..count {
        let mut watch = busy.watch(&project, "--for 30ms --every 1ms --quiet");
        let start = std::time::Instant::now();
        if round % 3 == 2 {
            let mut command = watch.command.stderr(Stdio::null()).spawn().unwrap();
            std::thread::sleep(longest.mul_f64((round * 37 % 101) as f64 / 101.0));
            command.kill().and_then(|()| command.wait()).unwrap();
        } else {
            let (_, outcome) = watch.ends();
            assert!(!outcome.stderr.contains("cannot attach"), "round {round}: {}", outcome.stderr);
            longest = start.elapsed();
        }
    }
    drop(busy.0.stdin.take());
    let mut output = String::new();
    busy.0.stdout.as_mut().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!(output, "correct\n");
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_busy_process_survives_commands_that_are_killed() {
    survives_attachments(9);
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_thread_that_only_calculates_gets_its_registers_back() {
    let project = with("busy", "-O2 -pthread -march=native");
    let mut busy = Running::start(&project, "exec ./busy alone");
    while !busy.maps().contains("libc") {
        std::thread::yield_now();
    }
    for _ in 0..3 {
        busy.watch(&project, "--for 50ms").ends().1.says("attaching has paused");
    }
    assert!(busy.0.try_wait().unwrap().is_none());
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn what_cannot_be_attached_to_is_refused_and_left_alone() {
    let filter = std::fs::read_to_string(fixture("holders/forbid_ptrace.c")).unwrap();
    let project = with("service", "").with_program("filtered", &filter, "");
    project.run("gcc -static service.c -o static");
    project.heapcheck("watch --pid 999999999").exits(2).says("there is no process");
    project.heapcheck("watch --for 1s").exits(2).says("--pid");
    for (script, words) in
        [("./static leak", "glibc 2.35"), ("./filtered ./service leak", "seccomp filter")]
    {
        let service = Running::start(&project, &format!("exec {script}")).until_ready();
        service.watch(&project, "--for 1s").exits(3).says(words);
        assert!(!service.maps().contains("heapcheck"));
    }
    let service = Running::start(&project, "exec ./service leak").until_ready();
    let watch = service.watch(&project, "--for 1s").through_shell("exec ./filtered \"$@\"");
    watch.exits(3).says("seccomp filter may forbid `ptrace`");
    assert!(!service.maps().contains("heapcheck"));
}

#[test]
fn a_run_shows_what_was_live_before_a_graceful_shutdown() {
    let project = with("service", "");
    let script = "mkfifo log; ./service leak 2<> log & while read -r line && [ $line != warm ]; do :; done < log; kill $!; wait";
    let outcome = project.heapcheck("run -- sh -c").arg(script).exits(0);
    let service = outcome.processes().iter().find(|process| process["name"] == "service").unwrap();
    let before = &service["before_shutdown"];
    assert!(
        service["live"]["blocks"] == 0 && before["live"]["blocks"].as_u64() > Some(1000),
        "{service}"
    );
    assert_eq!(list(&before["sites"])[0]["held_by"][0], "kept");
    outcome.says("live when it was told to stop");
}

#[test]
#[cfg_attr(not(has = "tmux"), ignore = "needs tmux")]
fn a_terminal_shows_the_line_and_a_key_its_holder() {
    let project = with("service", "");
    let tmux = "tmux -u -f /dev/null -S socket";
    let shows = |words: &str| {
        format!(
            "timeout 120 sh -c 'until {tmux} capture-pane -p | grep -q \"{words}\"; do sleep 0.1; done'"
        )
    };
    let script = [
        format!("trap '{tmux} kill-server' EXIT; set -e"),
        format!(
            "{tmux} new-session -d -x 100 -y 30 sh -c '\"$@\"; echo status $?; sleep 300' sh \"$@\""
        ),
        shows("service.c:22 .* per hour"),
        format!("{tmux} send-keys Enter"),
        shows("held by: kept"),
        format!("{tmux} send-keys q"),
        shows("status [13]"),
    ];
    project.heapcheck("watch -- ./service leak").through_shell(&script.join("\n")).exits(0);
}
