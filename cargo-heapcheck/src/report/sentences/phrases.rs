//! The phrases that several kinds of sentence share.

use std::time::Duration;

use humantime::format_duration;

use crate::model::error::{AccessFailure, UnscannedProcesses};
use crate::model::exit::describe_end;
use crate::model::failure::{Ending, FailedIteration};
use crate::model::note::ProcessName;
use crate::model::reason::Limit;
use crate::model::resource_kinds::BUILT_IN;
use crate::model::resources::Description;
use crate::model::units::{count, decimal, grouped, iterations, size};

/// Returns a phrase such as "failed", "was killed by SIGSEGV" or "did not end within 10s".
pub fn what_happened(failure: &FailedIteration) -> String {
    match failure.ending {
        Ending::TimedOut(limit) => format!("did not end within {}", format_duration(limit)),
        _ if failure.is_reported => "failed".to_owned(),
        Ending::Returned(0) => "was not reported by libtest as having run".to_owned(),
        Ending::Returned(status) => format!("exited with status {status}"),
        Ending::Exited(status) => describe_end(status),
        Ending::SectionBegins | Ending::SectionIterated => "began to call `iterate`".to_owned(),
        Ending::PanickedElsewhere => "panicked in another place".to_owned(),
        Ending::SkippedBody => "skipped nearly all of its work".to_owned(),
        Ending::WaitsAtExit => "called `exit`".to_owned(),
        Ending::SectionAbandoned => "was left unfinished".to_owned(),
    }
}

/// Returns a phrase such as "failed in iteration 2".
pub fn what_happened_when(failure: &FailedIteration) -> String {
    format!("{} in iteration {}", what_happened(failure), grouped(failure.iteration.into()))
}

/// Returns a phrase such as "at the limit of 200 iterations".
pub fn limit_reached(limit: Limit) -> String {
    match limit {
        Limit::ExtraTime { time, after } => format!(
            "when its {} for further iterations ran out, after {}",
            format_duration(time),
            iterations(after)
        ),
        Limit::Watch(time) => {
            format!(
                "when the watch ended, after {}",
                format_duration(Duration::from_secs(time.as_secs_f64().round() as u64))
            )
        }
        Limit::Iterations(most) => format!("at the limit of {}", iterations(most)),
        Limit::Time { time, after } => {
            format!("when its {} ran out, after {}", format_duration(time), iterations(after))
        }
    }
}

/// Says how to raise a limit.
pub fn raise(limit: Limit) -> &'static str {
    match limit {
        Limit::Watch(_) => "watch it under load for longer",
        Limit::Iterations(_) => "raise `max-iterations` in heapcheck.toml, or --max-iterations",
        Limit::Time { .. } | Limit::ExtraTime { .. } => "raise `time` in heapcheck.toml, or --time",
    }
}

pub fn processes(processes: &[ProcessName]) -> String {
    let names =
        processes.iter().map(|process| format!("{} (pid {})", process.program, process.pid));
    Vec::from_iter(names).join(", ")
}

pub fn access_failure(failure: &AccessFailure) -> String {
    match failure {
        AccessFailure::Forbidden { settings } => {
            format!("the system does not let heapcheck read it: {settings}")
        }
        AccessFailure::System { cause } => cause.clone(),
        AccessFailure::DidNotWaitAtExit => "it did not wait at its exit".to_owned(),
        AccessFailure::DidNotExitNormally => "it did not exit normally".to_owned(),
    }
}

/// Says what is missing for want of a scan.
pub fn unscanned(failure: &AccessFailure) -> String {
    let cause = access_failure(failure);
    format!(
        "what is lost and who holds the rest are unknown, since the heap was not scanned; {cause}"
    )
}

pub fn unscanned_processes(processes: &UnscannedProcesses) -> String {
    let UnscannedProcesses { program, pid, others, failure } = processes;
    let others = match others {
        0 => String::new(),
        _ => format!(" and {}", count(*others, "other process")),
    };
    format!("in `{program}` (pid {pid}){others}, {}", unscanned(failure))
}

/// Returns a number of resources, such as "1 descriptor", "0.5 descriptors" or "3 pixmaps".
pub fn amount(kind: &str, number: f64) -> String {
    let nouns = [
        ("descriptor", "descriptors"),
        ("thread", "threads"),
        ("child process", "child processes"),
        ("mapping", "mappings"),
    ];
    let shown = decimal(number);
    let is_one = shown == "1";
    match BUILT_IN.into_iter().zip(nouns).find(|&(name, _)| name == kind) {
        Some((_, (one, many))) => format!("{shown} {}", if is_one { one } else { many }),
        None if is_one || kind.ends_with('s') || !kind.ends_with(char::is_alphabetic) => {
            format!("{shown} {kind}")
        }
        None => format!("{shown} {kind}s"),
    }
}

/// Says what one resource is.
pub fn resource(description: &Description) -> String {
    match description {
        Description::Descriptor { number, target: Some(target) } => {
            format!("fd {number}: {target}")
        }
        Description::Descriptor { number, target: None } => format!("fd {number}"),
        Description::RunningThread { name } => format!("the thread `{name}`, running"),
        Description::UnjoinedThread => {
            "a thread that has ended, and was neither joined nor detached".to_owned()
        }
        Description::Child { name, pid, is_running } => {
            let state = if *is_running { "running" } else { "ended, and not waited for" };
            format!("`{name}` (pid {pid}), {state}")
        }
        Description::Mapping { address, length } => {
            format!("{} at {address:#x}", size(*length as f64))
        }
        Description::Handle(handle) => format!("{handle:#x}"),
    }
}
