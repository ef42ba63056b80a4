//! The part of a check's result that is about resources other than blocks.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::stack::{Frame, Stack};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    /// Per iteration. `None` without a verdict.
    pub growth: Option<f64>,
    pub live: i64,
    pub sites: Vec<ResourceSite>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceSite {
    pub growth: f64,
    pub live: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub within_budget: bool,
    pub series: Vec<i64>,
    /// Its newest few, in words.
    pub examples: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Labelled>,
    /// Empty for those that were acquired in a way that the tracer does not see.
    pub stack: Stack,
}

impl ResourceSite {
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outliving {
    pub owner: String,
    pub resource: String,
    pub count: u64,
}

/// A resource of one of the check's processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub process: usize,
    pub name: String,
}

/// An entry in the log of the last iteration that was judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Nanoseconds after the first.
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
