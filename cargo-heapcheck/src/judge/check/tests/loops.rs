use std::time::Duration;

use insta::assert_snapshot;

use super::given::*;
use crate::model::idle::Idle;
use crate::model::loop_spec::IdleBudgets;
use crate::model::measurement::Deadline::{Ahead, Reached};
use crate::model::measurement::{Body, LoopMeasurement, Measurement};
use crate::model::units::{Amount, Figure};
use crate::model::verdict::Kind;

fn check(measured: LoopMeasurement) -> Measurement {
    measurement(Kind::Loop, Body::Loop(measured))
}

#[test]
fn a_loop_passes_if_no_process_grows_and_leaves_out_a_shell_that_waits() {
    let measured =
        check(repro_loop(vec![process("web", 201, 0), process("web/sh", 201, 0)], Ahead));
    assert_snapshot!(says(&measured), @"Pass: no process grows");
    assert_eq!(Given::default().judge(&measured).details.processes.len(), 1);
}

#[test]
fn leaks_come_before_the_budgets_of_any_process() {
    let first = process("web", 301, 0).with_budget(Figure::Allocated, 10).allocating(&[64.0]);
    assert_snapshot!(says(&check(repro_loop(vec![first, process("db", 301, 48)], Reached))), @"
    Fail: `db` grows by 48 B per iteration
    finding: in `web`, `allocated` is 64 B, over its budget of 10 B (heapcheck.toml:3)
    help: it was still growing at the limit of 300 iterations; to rule out a cache that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
}

#[test]
fn a_process_whose_verdict_is_open_when_another_leaks_is_named() {
    let mut late = process("web", 1500, 0);
    for _ in 0..37 {
        late.observed.history.record([(SESSIONS, Amount::block(8))]);
    }
    let measured = check(repro_loop(vec![late, process("db", 1537, 48)], Ahead));
    assert_snapshot!(says(&measured), @"
    Fail: `db` grows by 48 B per iteration
    note: `web` had no verdict yet
    ");
    assert_eq!(Given::default().judge(&measured).details.processes[0].growth, None);
}

#[test]
fn a_leak_of_handles_comes_before_the_growth_that_it_causes() {
    let client = process("client", 301, 0).leaking_descriptors();
    assert_snapshot!(says(&check(repro_loop(vec![process("server", 301, 96), client], Reached))), @"
    Fail: `client` leaks 1 descriptor per iteration, and with that `server` grows by 96 B per iteration, 96 B for each
    finding: `client` leaks 1 descriptor per iteration
    finding: `server` grows by 96 B per iteration
    note: it was still growing at the limit of 300 iterations; to rule out a pool that fills later, raise `max-iterations` in heapcheck.toml, or --max-iterations
    ");
}

#[test]
fn a_process_that_is_not_idle_fails_the_loop() {
    let idle = |process: &str, cpu, wakeups| Idle {
        process: process.to_owned(),
        pid: 7,
        cpu,
        wakeups,
        syscalls: None,
        diagnosis: None,
    };
    let budgets =
        IdleBudgets { time: Duration::ZERO, cpu: Some(0.01), wakeups: Some(5.0), syscalls: None };
    let processes = vec![idle("db", 0.01, 5.0), idle("web", 0.5, 100.0)];
    let measured = LoopMeasurement {
        idle: Some((budgets, processes)),
        ..repro_loop(vec![process("web", 201, 0)], Ahead)
    };
    let outcome = Given::default().judge(&check(measured));
    assert_eq!(crate::report::check(outcome.clone()).findings[0].idle, Some(1));
    assert_snapshot!(words(outcome), @"Fail: `web` (pid 7) is not idle: it uses 50 % of a core (budget: 1 %), and wakes 100 times a second (budget: 5)");
}

#[test]
fn a_loop_that_runs_out_of_time_fails_only_for_blocks_that_are_lost() {
    let mut server = process("db", 301, 48);
    assert_snapshot!(says(&check(repro_loop(vec![process("db", 301, 48)], OUT_OF_TIME))), @"
    Inconclusive (still-growing): `db` was still growing by 48 B per iteration when its 30s for further iterations ran out, after 300 iterations
    help: a leak and a cache that is filling up look alike this early; raise `time` in heapcheck.toml, or --time
    ");
    server
        .observed
        .history
        .record_lost(&[(SESSIONS, Amount { bytes: 299 * 48, blocks: 299 })].into());
    assert_snapshot!(says(&check(repro_loop(vec![server], OUT_OF_TIME))), @"Fail: `db` grows by 48 B per iteration");
}
