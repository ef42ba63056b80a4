//! Says what a verdict does not cover, and what else happened.

use super::phrases::{self, amount, limit_reached, raise};
use super::{errors, findings, reasons};
use crate::model::note::{Note, ProcessName};
use crate::model::units::{Period, count, duration, iterations, size};

pub fn note(note: &Note, per: Period) -> String {
    match note {
        Note::Outranked(reason) => reasons::reason(reason, per),
        Note::Error(error) => {
            let explanation = errors::explain(error);
            format!("{}; {}", explanation.reason, explanation.help)
        }

        Note::GrewUntil(failure) => {
            format!("it grew steadily until it {}", phrases::what_happened_when(failure))
        }
        Note::StoppedForGain { iterations: done, most_bytes } => format!(
            "it was stopped after {}, having gained more than {}",
            iterations(*done),
            size(*most_bytes as f64)
        ),
        Note::PoolMayFillLater(limit) => format!(
            "it was still growing {}; to rule out a pool that fills later, {}",
            limit_reached(*limit),
            raise(*limit)
        ),
        Note::FreedByOtherThreads => "what piled up was given back by other threads when the test paused, and is not counted".to_owned(),
        Note::ThreadsEndLater => "it starts threads that outlive it; they ended when the test paused, and what they held is not counted".to_owned(),

        Note::NeedsNewThreads => "it works only on a new thread each time, so a thread-local that grows would not be seen".to_owned(),
        Note::LoggerReplaced => "it sets the global logger, so each iteration was allowed to set a new one, and what a logger holds is not judged".to_owned(),
        Note::StaticsReset(names) => {
            let names = Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
            format!("it repeats only with these statics of its own reset: {names}")
        }
        Note::StaticsNotReset(failure) => {
            format!("its statics could not be reset: {}", phrases::access_failure(failure))
        }
        Note::ChildrenNotJudged(programs) => {
            format!("the processes that it starts were not judged: {}", programs.join(", "))
        }

        Note::Unscanned { role: None, failure } => phrases::unscanned(failure),
        Note::Unscanned { role: Some(role), failure } => {
            format!("in `{role}`, {}", phrases::unscanned(failure))
        }
        Note::UnscannedProcesses(processes) => phrases::unscanned_processes(processes),
        Note::ContentsUnreadable { cause } => format!(
            "the system does not let its memory be read ({cause}), so growth into spare capacity would not be seen"
        ),

        Note::FiguresOfFirstRun => {
            "the figures are those of its first run, warm-up included".to_owned()
        }
        Note::FiguresIncludeHarness => "its figures include those of its harness".to_owned(),
        Note::FailedWhileSampling(failure) => format!(
            "it {} after {}",
            phrases::what_happened(failure),
            iterations(failure.iteration - 1)
        ),
        Note::LiveLeavesOutGrowth => "`live` counts the sites that grow as they were after two iterations, so it does not limit a cache that is still filling".to_owned(),
        Note::BaselineWithoutDebugInfo => "without debug info its baseline has no types, and no functions that were inlined; set `debug` in the Cargo profile".to_owned(),
        Note::DependsOnMachine => "this line copies paths or variables of the environment, so a longer checkout path or more variables can explain the rise; `--base` measures both sides alike".to_owned(),
        Note::BaseHasNoFigures => "it could not be measured at the base, so nothing was compared".to_owned(),
        Note::BaselineSpike(finding) => format!(
            "in fewer than half of the iterations, {}; a budget holds in all",
            findings::message(finding, per)
        ),

        Note::Outliving { first, others } => {
            let rest = match others {
                0 => String::new(),
                _ => format!("; the report has {}", count(*others, "more such case")),
            };
            let left = amount(&first.resource, first.count as f64);
            format!("`{}` has gone and left {left} behind{rest}", first.owner)
        }
        Note::LogIsCut { process } => format!("the log has only the last events of `{process}`"),

        Note::NoVerdictYet { role } => format!("`{role}` had no verdict yet"),
        Note::NothingAllocated => "no process allocated in any step: they may need no heap for it, or the step may not reach them".to_owned(),
        Note::ManagedRuntime { process, runtime } => {
            let advice = runtime.setting.map(|setting| format!("; set {setting} to see them"));
            format!(
                "`{process}` runs on {}, which keeps its objects outside malloc, where growth is not seen{}",
                runtime.name,
                advice.unwrap_or_default()
            )
        }
        Note::WorkersCrashed { role, count: workers } => format!(
            "{} of `{role}` crashed or were killed, and what they held went with them",
            count(*workers, "process")
        ),
        Note::WorkersEndedWhileGaining { role, count: workers } => format!(
            "{} of `{role}` gained memory and then ended, so a leak of theirs would not be seen",
            count(*workers, "process")
        ),
        Note::Unsettled { samples, steps } => format!(
            "it had not settled at {samples} of {}, so a small leak could hide in the noise; see `settle`",
            count(*steps as usize, "sample")
        ),
        Note::NotProbed { process, cause } => format!("`{process}` could not be probed: {cause}"),
        Note::CannotProbe => "this heapcheck was built without the `probe` feature, which finds out what a process is busy with".to_owned(),

        Note::NoLoad => "it allocated nothing while it was watched, so it may have had no load".to_owned(),
        Note::FewSamples { least } => format!("growth fails only after {least} samples under load; raise --for, or lower --every"),
        Note::Turnover => "it was still freeing blocks from before the attachment, and as many new ones were not taken for growth; a longer watch sees past that".to_owned(),
        Note::ChildrenNotWatched(children) => format!(
            "it has {}, which attaching does not follow; watch a worker by its own pid",
            count(*children, "child process")
        ),
        Note::EndedWhileWatched => "it ended, or executed another program, before it could be scanned for holders; whether it has crashed is not known".to_owned(),
        Note::PausedForScan(pause) => format!("the scan for holders paused it for {}", duration(pause.as_nanos() as u64)),
        Note::TracerLeftBehind => "the tracer could not be taken out whole; the next watch of this process does that".to_owned(),

        Note::StragglersStopped(processes) => format!(
            "these outlived the first process and were stopped: {}",
            phrases::processes(processes)
        ),
        Note::EndedUntraced(ProcessName { program, pid }) => format!(
            "`{program}` (pid {pid}) was not measured: it ended before it was traced, or another tracer took it over"
        ),
    }
}
