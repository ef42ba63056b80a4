//! A check as the JSON report has it. Every other format is made from this, so `merge`, which has
//! only the JSON, can say whatever a run can.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::base::BaseReport;
use crate::model::baseline::BaselineReport;
use crate::model::finding::{Breach, FindingKind, Share};
use crate::model::idle::Idle;
use crate::model::process_report::{ProcessReport, Site};
use crate::model::resource_report::{self, LoggedEvent, ResourceRef, ResourceReport};
use crate::model::units::{Iteration, Period};
use crate::model::verdict::{Cause, Kind, Verdict};

/// The `reason` of a test that is skipped because it has `#[ignore]`.
pub const IGNORED: &str = "ignored";

pub type Process = ProcessReport<String>;
pub type Resource = ResourceReport<String>;
pub type ResourceSite = resource_report::ResourceSite<String>;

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
    /// In a watch, the factor that turns a rate into one per hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations_per_hour: Option<f64>,
    pub findings: Vec<Finding>,
    /// What the verdict does not cover.
    pub notes: Vec<String>,
    pub processes: Vec<Process>,
    /// If a resource grows, what was acquired and released in one iteration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<LoggedEvent>,
    /// For a loop with idle budgets, each process at rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<Idle>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<BaseReport>,
    /// The end of what a process printed when it went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The shell command that runs this check alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    pub seconds: f64,
}

impl Check {
    pub fn period(&self) -> Period {
        Period(self.iterations_per_hour)
    }

    pub fn has_finding(&self, kind: FindingKind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
    }

    /// Whether a finding has failed it. Warnings and lost blocks do so only if they are denied.
    pub fn has_failing_finding(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.always_fails() || finding.is_denied)
    }

    pub fn has_warning(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.is_warning())
    }

    pub fn is_ignored(&self) -> bool {
        self.verdict == Verdict::Skipped && self.reason == IGNORED
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.processes.iter().flat_map(|process| &process.sites)
    }

    /// Returns the site that weighs most in a finding.
    pub fn first_site_of<'a>(&'a self, finding: &'a Finding) -> Option<&'a Site> {
        self.sites_of(finding).next().map(|(site, _)| site)
    }

    /// Returns a finding's sites, each with its part in the figure.
    pub fn sites_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = (&'a Site, f64)> {
        let site = |share: &Share| {
            Some((self.processes.get(share.process)?.sites.get(share.site)?, share.value))
        };
        finding.sites.iter().filter_map(site)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub message: String,
    /// For a budget, the message without the place where the budget is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headline: Option<String>,
    /// Whether it fails the check only because `deny` names its kind.
    #[serde(rename = "denied", default, skip_serializing_if = "Not::not")]
    pub is_denied: bool,
    /// Whether it is a warning that the base has too.
    #[serde(rename = "old", default, skip_serializing_if = "Not::not")]
    pub is_old: bool,
    #[serde(flatten)]
    pub breach: Option<Breach>,
    /// The sites that weigh most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceRef>,
    /// For a leak of a resource, the growth in other processes that goes in step with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<String>,
    /// For such growth, that resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caused_by: Option<ResourceRef>,
    /// For a process that is not idle, its index in the check's `idle`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<usize>,
    /// For a finding on resident memory, the index of its process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<usize>,
}

impl Finding {
    /// Whether it is a warning that the base has too, and that fails nothing.
    pub fn is_old_warning(&self) -> bool {
        self.is_old && !self.is_denied
    }
}
