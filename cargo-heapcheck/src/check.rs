//! The result of a check. These types, serialised, are the JSON report.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::quantity::{Amount, Figure, Iteration, Rate};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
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
            baseline: None,
            output: None,
            rerun: None,
            seconds: 0.0,
        }
    }

    pub fn error(name: &str, kind: Kind, obstacle: Obstacle) -> Self {
        Self { help: Some(obstacle.help), ..Self::new(name, kind, Verdict::Error, obstacle.reason) }
    }

    /// The first finding gives the reason.
    pub fn fail(&mut self, finding: Finding) {
        if self.verdict != Verdict::Fail {
            (self.verdict, self.reason, self.help) = (Verdict::Fail, finding.message.clone(), None);
        }
        self.findings.push(finding);
    }

    pub fn has_finding(&self, kind: FindingKind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.processes.iter().flat_map(|process| &process.sites)
    }

    /// A finding's sites, each with its part in the figure.
    pub fn sites_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = (&'a Site, f64)> {
        let site = |share: &Share| {
            Some((self.processes.get(share.process)?.sites.get(share.site)?, share.value))
        };
        finding.sites.iter().filter_map(site)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Test,
    Loop,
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
    #[serde(flatten)]
    pub breach: Option<Breach>,
    /// Those that weigh most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Share>,
}

impl Finding {
    pub fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), breach: None, sites: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Growth,
    Budget,
    Baseline,
    Resource,
}

/// A figure that is above its budget, or its line in a baseline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breach {
    pub figure: Figure,
    pub measured: f64,
    pub limit: f64,
    /// `file:line`, a baseline's file, or a flag.
    pub set_at: String,
}

/// A site's part in a finding's figure. The indices are into the check's lists.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Share {
    pub process: usize,
    pub site: usize,
    pub value: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    pub file: String,
    pub state: BaselineState,
    /// The lines that accepting would remove and add, each after `-` or `+`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
    /// The `.snap.new` file that was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// A shell command that accepts this check's figures.
    pub accept: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BaselineState {
    Matches,
    /// Nothing has risen, and something has fallen.
    Loose,
    Exceeded,
    Missing,
    Written,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub name: String,
    pub pid: u32,
    /// The status, or 128 plus the signal.
    pub exit: Option<i32>,
    pub growth: Option<Rate>,
    pub live: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// For a loop, live bytes at evenly spaced iterations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<i64>,
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub type_is_approximate: bool,
    pub growth: Option<Rate>,
    /// Why its growth is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub within_budget: bool,
    pub live: Amount,
    /// Live bytes at evenly spaced iterations, from the first to the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<i64>,
    pub stack: Stack,
}

impl Site {
    pub fn grows_unaccepted(&self) -> bool {
        self.growth.is_some() && self.allowed.is_none() && !self.within_budget
    }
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

impl From<std::io::Error> for Obstacle {
    fn from(error: std::io::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<crate::system::interrupt::Interrupted> for Obstacle {
    fn from(interruption: crate::system::interrupt::Interrupted) -> Self {
        anyhow::Error::from(interruption).into()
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
