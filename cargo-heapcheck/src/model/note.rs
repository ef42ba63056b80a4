//! Notes: what a verdict does not cover, and what else happened. `report::sentences` has the words.

use std::time::Duration;

use super::error::{AccessFailure, MeasureError, UnscannedProcesses};
use super::failure::FailedIteration;
use super::finding::Finding;
use super::reason::{Limit, Reason};
use super::resource_report::Outliving;
use super::runtime::ManagedRuntime;
use super::units::Iteration;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// It would have been the check's reason, but for a graver one.
    Outranked(Reason),
    /// The error would have been the check's reason, but the check has failed.
    Error(MeasureError),

    // How a leak was decided.
    GrewUntil(FailedIteration),
    StoppedForGain {
        iterations: Iteration,
        most_bytes: i64,
    },
    PoolMayFillLater(Limit),
    FreedByOtherThreads,
    ThreadsEndLater,

    // How a test was repeated.
    NeedsNewThreads,
    LoggerReplaced,
    StaticsReset(Vec<String>),
    StaticsNotReset(AccessFailure),
    ChildrenNotJudged(Vec<String>),

    // What could not be looked at.
    /// `role` is given in a loop.
    Unscanned {
        role: Option<String>,
        failure: AccessFailure,
    },
    UnscannedProcesses(UnscannedProcesses),
    ContentsUnreadable {
        cause: String,
    },

    // Budgets and baselines.
    FiguresOfFirstRun,
    FiguresIncludeHarness,
    FailedWhileSampling(FailedIteration),
    LiveLeavesOutGrowth,
    BaselineWithoutDebugInfo,
    /// A line was above its baseline in fewer than half of the iterations.
    BaselineSpike(Box<Finding>),

    /// A line that has risen is one that copies paths or variables of the environment.
    DependsOnMachine,
    /// The base has this check, and it has no figures there.
    BaseHasNoFigures,

    // Resources.
    Outliving {
        first: Outliving,
        others: usize,
    },
    LogIsCut {
        process: String,
    },

    // Loops.
    NoVerdictYet {
        role: String,
    },
    NothingAllocated,
    ManagedRuntime {
        process: String,
        runtime: ManagedRuntime,
    },
    WorkersCrashed {
        role: String,
        count: usize,
    },
    WorkersEndedWhileGaining {
        role: String,
        count: usize,
    },
    Unsettled {
        samples: usize,
        steps: u64,
    },
    NotProbed {
        process: String,
        cause: String,
    },
    /// The command was built without the `probe` feature.
    CannotProbe,

    // Watches.
    NoLoad,
    /// It has had fewer samples under load than the `least` for a failure.
    FewSamples {
        least: Iteration,
    },
    /// Blocks from before the attachment were still being freed in its second half.
    Turnover,
    ChildrenNotWatched(usize),
    EndedWhileWatched,
    PausedForScan(Duration),
    TracerLeftBehind,

    // Runs.
    StragglersStopped(Vec<ProcessName>),
    EndedUntraced(ProcessName),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessName {
    pub program: String,
    pub pid: u32,
}
