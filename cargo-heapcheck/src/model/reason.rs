//! Why a check has its verdict, and what its user can do next. `report::sentences` has the words.

use std::sync::Arc;
use std::time::Duration;

use super::checks::Skip;
use super::error::MeasureError;
use super::failure::{FailedCall, FailedIteration};
use super::finding::Finding;
use super::units::{Amount, Iteration};
use super::verdict::Cause;

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    // A pass.
    NoGrowth,
    /// Nothing grows from one iteration to the next, though there is a warning.
    OnlyWarnings,
    /// A doctest has had its one run.
    DoctestRan {
        has_warning: bool,
    },
    NoProcessGrows,
    /// The new blocks are no more than the older ones that were freed, but resident memory grows.
    OutweighsOlderBlocks,
    AcceptedGrowth {
        bytes: f64,
        why: Acceptance,
    },
    /// A run has ended with these blocks.
    LeftLive {
        processes: usize,
        live: Amount,
        lost: Amount,
    },

    /// A failure, by its first finding.
    Finding(Box<Finding>),

    // An inconclusive check. `resource` is a kind of resource, or none for blocks.
    StillGrowing {
        resource: Option<Arc<str>>,
        rate: f64,
        limit: Limit,
    },
    NotAtRest {
        resource: Option<Arc<str>>,
        limit: Limit,
    },
    /// Nothing had grown, but it has not had `least` iterations.
    TooFewIterations {
        least: Iteration,
        limit: Limit,
    },
    RanOnce,
    CannotRepeat(FailedIteration, Option<Box<FailedCall>>),
    /// So many calls of `iterate` began during another.
    OverlappingSections(u32),

    Error(MeasureError),
    Skipped(Skip),

    /// The reason of one role in a loop, or of one section of a test.
    In {
        part: String,
        reason: Box<Reason>,
    },
    /// A reason, and something that adds to it.
    Qualified(Box<Reason>, Qualifier),
}

/// Why growth does not fail a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptance {
    Allowed,
    /// It is within the process's one budget, of so many bytes.
    WithinBudget(u64),
    WithinBudgets,
    AllowedOrWithinBudgets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qualifier {
    /// The figures are those of a single run.
    HeldOnOneRun {
        has_baseline: bool,
    },
    /// So many lines of the baseline are higher than they need be.
    LooseBaseline(usize),
    Denied(Cause),
}

/// The limit that ended a check's iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Iterations(Iteration),
    Time {
        time: Duration,
        after: Iteration,
    },
    /// The end of a watch, after so long.
    Watch(Duration),
    /// A loop's time, which begins when the iterations that it asks for have run.
    ExtraTime {
        time: Duration,
        after: Iteration,
    },
}

/// The way out of a verdict that is not an error. An error has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Help {
    /// It failed at this limit, and a larger cache would have looked the same.
    CacheMayFillLater(Limit),
    LeakOrCache(Limit),
    LeakOrPool(Limit),
    Raise(Limit),
    CallSectionsInTurn,
}
