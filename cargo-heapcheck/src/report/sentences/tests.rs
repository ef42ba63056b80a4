//! Pins the words of the errors and notes that the judge's own tests do not come to.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use heapcheck_tracer::ledger::TraceFailure;

use super::{errors, notes, phrases};
use crate::model::error::{AccessFailure, BaselineFault, MeasureError, RuleEntry, Unready};
use crate::model::failure::{Ending, FailedIteration};
use crate::model::note::{Note, ProcessName};
use crate::model::resource_report::Outliving;
use crate::model::resources::Description;
use crate::model::runtime::ManagedRuntime;

fn app() -> String {
    "app".to_owned()
}

fn cause() -> String {
    "Permission denied".to_owned()
}

fn failed(ending: Ending) -> FailedIteration {
    FailedIteration { ending, iteration: 1200, is_reported: false }
}

#[test]
fn an_error_says_what_happened_and_the_way_out() {
    use MeasureError::*;
    let (killed, limit) = (ExitStatus::from_raw(11), Duration::from_secs(90));
    let entry = || RuleEntry { name: "Row".to_owned(), place: "heapcheck.toml:4".to_owned() };
    let baseline =
        |fault| Baseline { file: "a.snap".to_owned(), accept: "accept".to_owned(), fault };
    let not_ready = |lack| NotReady { process: app(), limit, lack };
    let all = [
        UnsupportedTarget { triple: "wasm32-wasip1".to_owned() },
        UnsupportedProgram { program: app(), loader: Some("/lib/ld-musl-x86_64.so.1".to_owned()) },
        BypassesMalloc { program: app() },
        StrippedAllocator {
            program: app(),
            allocator: crate::model::allocators::Allocator::Mimalloc,
        },
        UntracedForks { count: 2 },
        LibraryVersion { needed: 0 },
        LibraryVersion { needed: 9 },
        TracerFailed(TraceFailure::Pages),
        NoDebugInfo(entry()),
        NoTypes(entry()),
        SplitDebugInfoMissing { file: "app.dwo".into(), budget: entry() },
        FunctionNotFound { function: "row_new".to_owned(), resource: entry() },
        FirstIterationFailed(failed(Ending::TimedOut(limit))),
        FirstIterationFailed(failed(Ending::Returned(0))),
        FirstIterationFailed(failed(Ending::Exited(killed))),
        FailedWithSections {
            failure: failed(Ending::Returned(101)),
            section: app(),
            iteration: Some(1200),
        },
        not_ready(Unready::Port(8080)),
        not_ready(Unready::Output { pattern: "^up$".to_owned() }),
        not_ready(Unready::Command { command: "ping".to_owned(), status: None }),
        ProcessDied { process: app(), status: None, was_ready: true },
        ProcessDied { process: app(), status: Some(killed), was_ready: false },
        StepFailed { status: ExitStatus::from_raw(1 << 8), step: 1200 },
        StepTimedOut { limit, step: 3 },
        CannotCountSyscalls,
        baseline(BaselineFault::Newer { version: 2, supported: 1 }),
        baseline(BaselineFault::Conflict { line: 7 }),
        baseline(BaselineFault::Unwritable { cause: cause(), is_disk_full: false }),
    ];
    let words = all
        .iter()
        .map(errors::explain)
        .map(|said| format!("{}\nhelp: {}\n", said.reason, said.help));
    insta::assert_snapshot!("errors", Vec::from_iter(words).join("\n"));
}

#[test]
fn a_note_says_what_the_verdict_does_not_cover() {
    use crate::model::note::Note::{
        ChildrenNotJudged, FailedWhileSampling, StaticsNotReset, StaticsReset, StragglersStopped,
        Unscanned, Unsettled, WorkersCrashed, WorkersEndedWhileGaining,
    };
    let python = ManagedRuntime { name: "Python", setting: Some("PYTHONMALLOC=malloc") };
    let left = Outliving { owner: "client 4".to_owned(), resource: "pixmap".to_owned(), count: 3 };
    let all = [
        StaticsReset(vec!["CALLS".to_owned(), "DROPS".to_owned()]),
        StaticsNotReset(AccessFailure::System { cause: cause() }),
        ChildrenNotJudged(vec!["git".to_owned(), "sh".to_owned()]),
        Unscanned { role: Some(app()), failure: AccessFailure::Forbidden { settings: cause() } },
        FailedWhileSampling(failed(Ending::SectionAbandoned)),
        Note::Outliving { first: left, others: 2 },
        Note::ManagedRuntime { process: app(), runtime: python },
        WorkersCrashed { role: app(), count: 2 },
        WorkersEndedWhileGaining { role: app(), count: 1 },
        Unsettled { samples: 150, steps: 210 },
        StragglersStopped(vec![ProcessName { program: app(), pid: 7 }]),
    ];
    insta::assert_snapshot!(
        "notes",
        Vec::from_iter(all.iter().map(|note| notes::note(note, Default::default()))).join("\n")
    );
}

#[test]
fn resources_are_counted_in_their_own_nouns() {
    let amounts = [("fds", 1.0), ("fds", 0.5), ("children", 2.0), ("pixmap", 3.0), ("GC*", 2.0)];
    assert_eq!(
        amounts.map(|(kind, number)| phrases::amount(kind, number)),
        ["1 descriptor", "0.5 descriptors", "2 child processes", "3 pixmaps", "2 GC*"]
    );
    let child = Description::Child { name: app(), pid: 7, is_running: false };
    assert_eq!(phrases::resource(&child), "`app` (pid 7), ended, and not waited for");
}
