//! Loops, against the server that misbehaves to order.

use super::pin;
use crate::command::{Heapcheck, fixture};
use crate::loops::with_server;
use crate::project::Project;

const DEFAULTS: &str = "defaults = { time = '10min', max-iterations = 200 }\n";

/// A loop with `keys`, and a process `s` that `run` starts.
fn declare(name: &str, run: &str, keys: &str) -> String {
    let step = if keys.contains("step =") { "" } else { "step = './server ask'" };
    let ready = if run.contains("server") { "ready.port = true" } else { "" };
    format!(
        "[loop.{name}]\n{step}\nsettle.quiet = '1ms'\n{keys}\n\
         [[loop.{name}.process]]\nname = 's'\nrun = '{run}'\n{ready}\n"
    )
}

fn check_all(project: &Project, loops: &[String]) -> Heapcheck {
    project.write("heapcheck.toml", DEFAULTS.to_owned() + &loops.concat());
    project.heapcheck("loop --test-threads 1")
}

#[test]
fn growth() {
    let loops = [
        declare("clean", "./server", "iterations = 30"),
        declare("filling", "./server cache", "max-iterations = 40"),
        declare(
            "filling-denied",
            "./server cache",
            "max-iterations = 40\ndeny = ['still-growing']",
        ),
        declare("leaking", "./server leak", ""),
        declare("unreached", "./server", "iterations = 8\nstep = 'true'"),
    ];
    let outcome = pin("loops-growth", check_all(&with_server(Project::empty()), &loops), 1);
    let expected = [
        "clean pass",
        "filling still-growing",
        "filling-denied fail",
        "leaking fail",
        "unreached pass",
    ];
    assert_eq!(outcome.verdicts(), expected);
}

#[test]
fn budgets_and_baselines() {
    let loops = [
        declare("beyond", "./server", "iterations = 20\npeak = 999\nallocations = 0"),
        declare("grows-beyond", "./server leak", "growth = 39"),
        declare("grows-within", "./server leak", "iterations = 30\ngrowth = 40"),
        declare(
            "idle",
            "exec ./server",
            "iterations = 20\nidle = { time = '200ms', syscalls = 1000 }",
        ),
        declare("missing", "./server", "iterations = 20\nbaseline = true"),
        declare("within", "./server", "iterations = 20\npeak = 1000\nallocations = 1"),
    ];
    pin("loops-budgets", check_all(&with_server(Project::empty()), &loops), 1);
}

#[test]
fn steps_and_processes_that_fail() {
    let forgiving = "step = './server ask || true'";
    let failing = "step = 'echo at $HEAPCHECK_ITERATION; test $HEAPCHECK_ITERATION != 000012'";
    let loops = [
        declare("crashes", "exec ./server crash", forgiving),
        declare("quits", "./server daemon quit", forgiving),
        declare("refuses", "echo no such option for the server; exit 7", ""),
        declare("step-fails", "./server", failing),
        declare("unsettled", "./server", "settle.until = 'exit 127'"),
    ];
    pin("loops-failing", check_all(&with_server(Project::empty()), &loops), 3);
}

#[test]
fn a_process_that_is_never_ready() {
    let never_ready = |name: &str, ready: &str| {
        let run = "echo starting; exec sleep 600";
        declare(name, run, "") + &format!("ready = {{ timeout = '3s', {ready} }}\n")
    };
    let loops = [
        never_ready("by-command", "command = 'echo not yet; exit 1'"),
        never_ready("by-output", "output = '^up$'"),
        never_ready("by-port", "port = true"),
    ];
    pin("loops-never-ready", check_all(&Project::empty(), &loops), 3);
}

#[test]
fn a_leak_of_handles_comes_before_the_growth_that_it_causes() {
    let project = with_server(Project::copy_of("tests/fixtures/resources"));
    project.run(&format!(
        "gcc -g -I '{}' client.c marking.c -o client",
        fixture("../../heapcheck/include").display()
    ));
    let step = "step = 'printf x > ask; head -c 1 answer; ./server ask'";
    let client = "[[loop.pixmaps.process]]
        name = 'client'
        run = './client'
        ready.output = 'ready'";
    let loops = [declare("pixmaps", "./server leak", step), client.to_owned()];
    pin("loops-cause-and-effect", check_all(&project, &loops), 1)
        .says("`client` leaks 1 pixmap per iteration, and with that `s` grows by 40 B");
}
