//! Ctrl-C, or a kill, leaves no process and no scratch file.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;

use crate::command::{Heapcheck, in_crates, isolated};
use crate::project::Project;

/// After a kill, others have to clean up, and the scratch folder is the last to go.
pub fn await_empty(folder: &Path) {
    for _ in (0..6000).take_while(|_| folder.read_dir().unwrap().count() > 0) {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

pub fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The traced program writes the ids of its processes to `$PID_FILE` once they all exist.
fn interrupt(heapcheck: Heapcheck, signal: i32) {
    let (scratch, notes) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let pid_file = notes.path().join("pids");
    let mut heapcheck = heapcheck.env("TMPDIR", scratch.path()).env("PID_FILE", &pid_file);
    let mut child = heapcheck.command.stderr(Stdio::null()).spawn().unwrap();
    let pids = loop {
        assert!(child.try_wait().unwrap().is_none(), "it ended by itself");
        match std::fs::read_to_string(&pid_file) {
            Ok(pids) if pids.ends_with('\n') => break pids,
            _ => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    assert_eq!(scratch.path().read_dir().unwrap().count(), 1);
    isolated("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(signal));
    if signal == 9 {
        await_empty(scratch.path());
    }
    assert_eq!(pids.split_whitespace().filter(|pid| is_running(pid)).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn of_tests() {
    for signal in [2, 9, 15] {
        interrupt(in_crates("test -p broken-tests hangs"), signal);
    }
}

#[test]
fn of_a_program_that_ignores_it() {
    let project = Project::empty();
    let script = "trap '' INT TERM; setsid sleep 600 & echo $$ $! > \"$PID_FILE\"; wait";
    for signal in [2, 9] {
        interrupt(project.heapcheck("run -- sh -c").arg(script), signal);
    }
}

#[test]
fn of_a_loop_stops_its_processes_in_reverse_order_even_when_the_command_is_killed() {
    let process = |name: &str, rest: &str| {
        let script = format!(
            "trap 'sleep 0.2; echo {name} >> order; exit' TERM; {rest} echo $$ $! >> pids; echo up; while :; do sleep 1; done"
        );
        format!("[[loop.a.process]]\nname = '{name}'\nrun = \"{script}\"\nready.output = 'up'\n")
    };
    let stubborn = "(trap '' TERM; exec setsid sleep 600) &";
    let step =
        "[loop.a]\nstep = 'setsid sleep 600 & echo $$ $! $(cat pids) > \"$PID_FILE\"; wait'\n";
    for (signal, rest) in [(2, ""), (9, stubborn)] {
        let project = Project::empty().with(
            "heapcheck.toml",
            [step, &process("first", ""), &process("second", rest)].concat(),
        );
        interrupt(project.heapcheck("loop"), signal);
        assert_eq!(project.read("order"), "second\nfirst\n");
    }
}
