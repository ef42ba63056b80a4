//! The result of a check. These types, serialised, are the JSON report.

pub mod resources;

use std::fmt;

use serde::{Deserialize, Serialize};

use self::resources::{Event, Labelled, Outliving, Place, Resource};
use crate::model::error::MeasureError;
use crate::model::idle::Idle;
use crate::model::stack::{Frame, Stack};
use crate::model::units::{Amount, Figure, Iteration, Rate};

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
    /// If a resource grows, what was acquired and released in one iteration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<Event>,
    /// For a loop with idle budgets, each process at rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<Idle>,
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
            log: Vec::new(),
            idle: Vec::new(),
            baseline: None,
            output: None,
            rerun: None,
            seconds: 0.0,
        }
    }

    pub fn error(name: &str, kind: Kind, error: MeasureError) -> Self {
        let error = super::sentences::errors::explain(&error);
        Self { help: Some(error.help), ..Self::new(name, kind, Verdict::Error, error.reason) }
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

    /// Whether a finding has failed it. Lost blocks alone do not.
    pub fn has_cause_to_fail(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind != FindingKind::Lost || finding.is_denied)
    }

    /// Fails it if it has lost blocks.
    pub fn deny_lost(&mut self) {
        let (mut lost, others) =
            self.findings.drain(..).partition::<Vec<_>, _>(|it| it.kind == FindingKind::Lost);
        self.findings = others;
        lost.drain(..).for_each(|finding| self.fail(Finding { is_denied: true, ..finding }));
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whether lost blocks fail the check.
    #[serde(rename = "denied", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_denied: bool,
    #[serde(flatten)]
    pub breach: Option<Breach>,
    /// Those that weigh most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Place>,
    /// For a resource, the growth in other processes that goes in step with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<String>,
    /// For such growth, that resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<Place>,
}

impl Finding {
    pub fn new(kind: FindingKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            is_denied: false,
            breach: None,
            sites: Vec::new(),
            resource: None,
            effects: Vec::new(),
            caused_by: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Growth,
    /// In a single run. It fails the check only where that is denied.
    Lost,
    Budget,
    Baseline,
    Resource,
    Idle,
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
    /// Of a single run that was scanned: the part of `live` that nothing points to, and the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reachable: Option<Amount>,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Resource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outliving: Vec<Outliving>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// `None` without a scan.
    pub reachable: Option<bool>,
    /// From a root to the block that points to most of its blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_held_by: Vec<Vec<String>>,
    /// The index of the site whose leak drags this one along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<usize>,
    /// For an owner, what is live at it and at the sites that it drags along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retains: Option<Amount>,
    /// For an owner, the blocks that keep each other alive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<Member>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Labelled>,
}

/// A block in a cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(rename = "type")]
    pub type_name: String,
    pub frame: Option<Frame>,
}

impl Site {
    pub fn grows_unaccepted(&self) -> bool {
        self.growth.is_some() && self.allowed.is_none() && !self.within_budget
    }
}
