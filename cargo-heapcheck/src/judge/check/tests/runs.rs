use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use insta::assert_snapshot;

use super::given::*;
use crate::model::error::AccessFailure;
use crate::model::measurement::{
    Body, EndedProcess, Measurement, ProcessMeasurement, RunMeasurement,
};
use crate::model::reach::Reach;
use crate::model::settings::Denial;
use crate::model::units::Figure;
use crate::model::verdict::Kind;

fn run(status: i32, processes: Vec<ProcessMeasurement>) -> Measurement {
    let ended = |process| EndedProcess { before_shutdown: None, process, was_replaced: false };
    let measured = RunMeasurement {
        program: "app".to_owned(),
        pid: 7,
        status: Some(ExitStatus::from_raw(status << 8)),
        was_interrupted: false,
        processes: processes.into_iter().map(ended).collect(),
        errors: Vec::new(),
    };
    measurement(Kind::Run, Body::Run(measured))
}

fn losing(name: &str, pid: u32) -> ProcessMeasurement {
    let mut process = ProcessMeasurement { pid, ..process(name, 1, 40) };
    let reach = Reach { lost: loss(40).sites, losses: vec![loss(40)], ..Reach::default() };
    process.observed.reach = Some(Rc::new(reach));
    process
}

fn denying_lost() -> Given {
    let mut given = Given::default();
    given.settings.deny = vec![Denial::Lost];
    given
}

#[test]
fn lost_blocks_fail_a_run_only_where_they_are_denied() {
    let measured = run(0, vec![process("app", 1, 0), losing("child", 8)]);
    assert_snapshot!(says(&measured), @"
    Pass: 2 processes left 40 B in 1 block live, of which 40 B in 1 block lost
    finding: in `child` (pid 8), has lost 40 B in 1 block from src/lib.rs:21
    ");
    assert_snapshot!(denying_lost().says(&measured), @"Fail: in `child` (pid 8), has lost 40 B in 1 block from src/lib.rs:21");
}

#[test]
fn a_pass_that_denies_lost_blocks_needs_a_scan() {
    let unscanned = Some(AccessFailure::DidNotExitNormally);
    let measured = run(0, vec![ProcessMeasurement { unscanned, ..process("app", 1, 40) }]);
    assert_snapshot!(says(&measured), @"
    Pass: 1 process left 40 B in 1 block live
    note: in `app` (pid 7), what is lost and who holds the rest are unknown, since the heap was not scanned; it did not exit normally
    ");
    assert_snapshot!(denying_lost().says(&measured), @"
    Error: in `app` (pid 7), what is lost and who holds the rest are unknown, since the heap was not scanned; it did not exit normally
    help: `lost` is denied, so a pass needs a scan of every process
    ");
}

#[test]
fn a_broken_budget_outranks_a_program_that_fails() {
    assert_snapshot!(says(&run(3, vec![process("app", 1, 40)])), @"
    Error: `app` exited with status 3
    help: the figures are those at that moment; make it succeed to get a pass
    ");
    let over = process("app", 1, 40).with_budget(Figure::Allocated, 10).allocating(&[40.0]);
    assert_snapshot!(says(&run(3, vec![over])), @"
    Fail: `allocated` is 40 B, over its budget of 10 B (heapcheck.toml:3)
    note: `app` exited with status 3
    ");
}

#[test]
fn a_run_whose_first_process_was_not_traced_is_no_pass() {
    assert_snapshot!(says(&run(0, vec![losing("child", 8)])), @"
    Error: `app` was not traced: it never loaded the tracer, or could not reach heapcheck
    finding: in `child` (pid 8), has lost 40 B in 1 block from src/lib.rs:21
    help: it must be dynamically linked to glibc 2.28 or later, find its libraries, and be allowed to use Unix sockets and memfd_create
    ");
}
