//! Findings: what is wrong with a check, and where. `report::sentences` has the words.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::baseline::LineName;
use super::budget::Budget;
use super::failure::FailedIteration;
use super::reach::Stuck;
use super::resident::Parts;
use super::resource_report::ResourceRef;
use super::stack::Frame;
use super::std_internals::Scarce;
use super::units::{Amount, Figure};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub problem: Problem,
    /// The part of the check that has the problem, if it has several.
    pub scope: Option<Scope>,
    /// Whether it fails the check only because `deny` names its kind.
    pub is_denied: bool,
    /// Whether it is a warning that the base has too.
    pub is_old: bool,
    /// For a finding on resident memory, its process's place in the check.
    pub process: Option<usize>,
    /// The sites that weigh most.
    pub sites: Vec<Share>,
    /// For a leak of a resource, the growth in other processes that goes in step with it.
    pub effects: Vec<Effect>,
    /// For such growth, that resource.
    pub caused_by: Option<ResourceRef>,
}

impl Finding {
    pub fn new(problem: Problem) -> Self {
        Self {
            problem,
            scope: None,
            is_denied: false,
            is_old: false,
            process: None,
            sites: Vec::new(),
            effects: Vec::new(),
            caused_by: None,
        }
    }

    pub fn kind(&self) -> FindingKind {
        match self.problem {
            Problem::Growth { .. } => FindingKind::Growth,
            Problem::Lost { .. } => FindingKind::Lost,
            Problem::Buildup { .. } => FindingKind::Buildup,
            Problem::StuckTasks { .. } => FindingKind::Task,
            Problem::Slack { .. } => FindingKind::Slack,
            Problem::Resident { .. } => FindingKind::Resident,
            Problem::OverBudget { .. } => FindingKind::Budget,
            Problem::MissingBaseline | Problem::OverBaseline { .. } => FindingKind::Baseline,
            Problem::OverBase { .. } | Problem::NewLeak | Problem::NewWarning => {
                FindingKind::Regression
            }
            Problem::ResourceLeak { .. }
            | Problem::ResourceOverBudget { .. }
            | Problem::Exhausted { .. } => FindingKind::Resource,
            Problem::NotIdle { .. } => FindingKind::Idle,
        }
    }
}

/// `type_name` is the pattern of a `[[type]]` entry, for a problem with that entry's budget.
#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// Live bytes grow by `bytes` per iteration.
    Growth {
        type_name: Option<String>,
        bytes: f64,
        breach: Option<Breach>,
    },
    /// A single run has left blocks that nothing points to.
    Lost {
        amount: Amount,
        from: Option<Frame>,
    },
    /// Within one run of a test, a line's blocks have climbed to `top` bytes, or its resources of
    /// some kind to that number.
    Buildup {
        top: i64,
        resource: Option<Arc<str>>,
        pace: Pace,
        from: Option<Frame>,
    },
    /// So many tasks that a line has spawned are not going to end.
    StuckTasks {
        count: u64,
        why: Stuck,
        from: Option<Frame>,
    },
    /// A container keeps a block of `bytes`, of which it uses few.
    Slack {
        bytes: i64,
        used: u64,
        from: Option<Frame>,
    },
    /// Much of a process's resident memory is not live blocks. `first` is the total after a loop's
    /// first iteration, if it has grown since.
    Resident {
        parts: Parts,
        first: Option<u64>,
    },
    OverBudget {
        type_name: Option<String>,
        breach: Breach,
    },
    MissingBaseline,
    OverBaseline {
        line: Arc<LineName>,
        is_new: bool,
        breach: Breach,
    },
    /// A line is above its figure at the base revision.
    OverBase {
        line: Arc<LineName>,
        breach: Breach,
    },
    /// Another finding is a leak that the base lacks.
    NewLeak,
    /// Another finding is a warning, and the base has none.
    NewWarning,
    /// The number of some resource grows by `rate` per iteration.
    ResourceLeak {
        resource: ResourceRef,
        rate: f64,
        breach: Option<Breach>,
    },
    ResourceOverBudget {
        resource: ResourceRef,
        breach: Breach,
    },
    /// A repeat of the test failed for want of something.
    Exhausted {
        what: Scarce,
        failure: FailedIteration,
    },
    /// `index` is the process's place among the check's idle figures.
    NotIdle {
        index: usize,
        process: String,
        pid: u32,
        excesses: Vec<IdleExcess>,
    },
}

/// How a climb has come to its top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// In so many passes of a loop.
    Passes(u64),
    Steps(u64),
    Doublings(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Growth,
    /// It fails the check only where that is denied.
    Lost,
    Budget,
    Baseline,
    Resource,
    Idle,
    Buildup,
    Task,
    Slack,
    /// It never fails the check. A budget for `resident` does.
    Resident,
    Regression,
}

impl FindingKind {
    /// Whether it is probably a leak, and cannot be proved to be one.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::Buildup | Self::Task | Self::Slack)
    }

    /// Whether it fails a check even where it is not denied.
    pub fn always_fails(self) -> bool {
        !matches!(self, Self::Lost | Self::Resident) && !self.is_warning()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// A role in a loop, or a section of a test.
    Part(String),
    /// One of several processes of a run.
    Process { program: String, pid: u32 },
}

/// A figure that is above its budget, or above its line in a baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breach {
    pub figure: Figure,
    pub measured: f64,
    pub limit: f64,
    /// Where the limit comes from: `file:line`, a baseline's file, or a flag.
    pub set_at: String,
}

impl Breach {
    pub fn of(figure: Figure, measured: f64, budget: &Budget) -> Self {
        Self { figure, measured, limit: budget.limit as f64, set_at: budget.set_at.clone() }
    }
}

/// A site's part in a finding's figure. The indices are into the check's lists.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub process: usize,
    pub site: usize,
    pub value: f64,
}

/// The growth of one process that another's leak of handles causes.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub process: String,
    pub bytes_per_iteration: f64,
    pub bytes_per_handle: f64,
}

/// An idle figure that is above its budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdleExcess {
    pub figure: IdleFigure,
    pub measured: f64,
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleFigure {
    /// The share of one core.
    Cpu,
    /// Wake-ups per second.
    Wakeups,
    /// System calls per second.
    Syscalls,
}
