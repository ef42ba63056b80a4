//! The outcome of a check: all that `judge` hands to `report`.

use super::base::BaseReport;
use super::baseline::BaselineReport;
use super::finding::Finding;
use super::idle::Idle;
use super::note::Note;
use super::process_report::ProcessReport;
use super::reason::{Help, Reason};
use super::resource_report::LoggedEvent;
use super::verdict::{Cause, Kind, Verdict};

/// A check's verdict cannot be changed, and the architecture test lets only `judge` make one.
#[derive(Clone, Debug)]
pub struct Outcome {
    decision: Decision,
    pub details: Details,
}

impl Outcome {
    pub fn decided(decision: Decision, details: Details) -> Self {
        Self { decision, details }
    }

    pub fn decision(&self) -> &Decision {
        &self.decision
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub verdict: Verdict,
    /// Why there is no verdict on growth. It stays when `deny` turns that into a failure.
    pub cause: Option<Cause>,
    pub reason: Reason,
    pub help: Option<Help>,
}

/// What a verdict rests on, and what else is known of its check.
#[derive(Clone, Debug)]
pub struct Details {
    pub name: String,
    pub kind: Kind,
    pub iterations: Option<u32>,
    /// In a watch, how many iterations an hour has.
    pub iterations_per_hour: Option<f64>,
    pub findings: Vec<Finding>,
    pub notes: Vec<Note>,
    pub processes: Vec<ProcessReport>,
    /// If a resource grows, what was acquired and released in one iteration.
    pub log: Vec<LoggedEvent>,
    /// For a loop with idle budgets, each process at rest.
    pub idle: Vec<Idle>,
    pub baseline: Option<BaselineReport>,
    pub base: Option<BaseReport>,
    /// The end of what a process printed when it went wrong.
    pub output: Option<String>,
    /// The shell command that runs this check alone.
    pub rerun: Option<String>,
    pub seconds: f64,
}

impl Details {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            iterations: None,
            iterations_per_hour: None,
            findings: Vec::new(),
            notes: Vec::new(),
            processes: Vec::new(),
            log: Vec::new(),
            idle: Vec::new(),
            baseline: None,
            base: None,
            output: None,
            rerun: None,
            seconds: 0.0,
        }
    }
}
