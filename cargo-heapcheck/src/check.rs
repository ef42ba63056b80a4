//! The result of a check. These types, serialised, are the JSON report.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::quantity::{Amount, Iteration, Rate};
use crate::stack::Stack;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub kind: Kind,
    pub verdict: Verdict,
    /// Why there is no verdict on growth. It stays when `deny` turns that into a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub reason: String,
    /// The way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    pub iterations: Option<Iteration>,
    pub findings: Vec<Finding>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
    pub processes: Vec<Process>,
    /// The end of what a test printed in the iteration that went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// A shell command that runs this check alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    pub seconds: f64,
}

impl Check {
    pub fn new(name: &str, kind: Kind, verdict: Verdict, reason: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            verdict,
            cause: None,
            reason: reason.into(),
            help: None,
            iterations: None,
            findings: Vec::new(),
            notes: Vec::new(),
            processes: Vec::new(),
            output: None,
            rerun: None,
            seconds: 0.0,
        }
    }

    pub fn error(name: &str, kind: Kind, obstacle: Obstacle) -> Self {
        Self { help: Some(obstacle.help), ..Self::new(name, kind, Verdict::Error, obstacle.reason) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Test,
    Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
    Error,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It was growing when its time ran out, too early to tell from a cache
    StillGrowing,
    /// Too few iterations fitted into its time
    TooSlow,
    /// It works only once in a process
    CannotRepeat,
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::StillGrowing, Self::TooSlow, Self::CannotRepeat];
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::StillGrowing => "still-growing",
            Self::TooSlow => "too-slow",
            Self::CannotRepeat => "cannot-repeat",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Growth,
    Resource,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub name: String,
    pub pid: u32,
    /// The status, or 128 plus the signal.
    pub exit: Option<i32>,
    pub growth: Option<Rate>,
    pub live: Option<Amount>,
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub growth: Option<Rate>,
    pub live: Amount,
    /// Live bytes at evenly spaced iterations, from the first to the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<i64>,
    pub stack: Stack,
}

/// What keeps something from being measured, and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub reason: String,
    pub help: String,
}

impl Obstacle {
    pub fn new(reason: impl Into<String>, help: impl Into<String>) -> Self {
        Self { reason: reason.into(), help: help.into() }
    }
}

impl From<anyhow::Error> for Obstacle {
    fn from(error: anyhow::Error) -> Self {
        Self::new(
            format!("{error:#}"),
            "the system refused this; check its limits and free memory, or lower --test-threads",
        )
    }
}
