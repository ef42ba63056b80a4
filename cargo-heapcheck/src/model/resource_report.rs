//! The figures of a process's resources other than blocks, as the JSON report has them.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::resources::Description;
use super::stack::{Frame, Stack};

/// One kind of resource in one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceReport<Example = Description> {
    pub name: String,
    /// How many it gains per iteration, if there is a verdict on that.
    pub growth: Option<f64>,
    pub live: i64,
    pub sites: Vec<ResourceSite<Example>>,
}

impl ResourceReport {
    /// Returns the same report with its examples in words.
    pub fn worded(self, words: fn(&Description) -> String) -> ResourceReport<String> {
        let sites = self.sites.into_iter().map(|site| ResourceSite {
            growth: site.growth,
            live: site.live,
            bytes: site.bytes,
            allowed: site.allowed,
            within_budget: site.within_budget,
            series: site.series,
            examples: site.examples.iter().map(words).collect(),
            labels: site.labels,
            stack: site.stack,
        });
        let sites = sites.collect();
        ResourceReport { name: self.name, growth: self.growth, live: self.live, sites }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceSite<Example = Description> {
    pub growth: f64,
    pub live: i64,
    /// For mappings, the bytes of those that are live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub within_budget: bool,
    pub series: Vec<i64>,
    /// The newest few of its resources.
    pub examples: Vec<Example>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Labelled>,
    /// It is empty for resources that were acquired in a way that the tracer does not see.
    pub stack: Stack,
}

impl<Example> ResourceSite<Example> {
    pub fn leaks(&self) -> bool {
        self.growth > 0.0 && self.allowed.is_none() && !self.within_budget
    }
}

/// The part of a site's growth that comes from one operation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Labelled {
    /// One of its owners.
    pub owner: Option<String>,
    pub operation: Option<String>,
    pub growth: f64,
    pub owners: u64,
    pub owners_gone: u64,
}

/// What an owner that has gone has left behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outliving {
    pub owner: String,
    pub resource: String,
    pub count: u64,
}

/// Names a kind of resource in one of the check's processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceRef {
    pub process: usize,
    pub name: String,
}

/// An entry in the log of the last iteration that was judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedEvent {
    /// Nanoseconds after the first entry.
    pub time: u64,
    pub process: String,
    /// `acquire`, `release`, `owner-comes` or `owner-goes`.
    pub event: String,
    pub resource: Option<String>,
    pub handle: Option<u64>,
    pub owner: Option<String>,
    pub operation: Option<String>,
    pub frame: Option<Frame>,
    #[serde(rename = "unreleased", default, skip_serializing_if = "Not::not")]
    pub is_unreleased: bool,
}
