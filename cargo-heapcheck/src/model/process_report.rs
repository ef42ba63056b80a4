//! The figures and the sites of one process of a check, as the JSON report has them.

use std::cmp::Reverse;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::resident::ResidentReport;
use super::resource_report::{Labelled, Outliving, ResourceReport};
use super::resources::Description;
use super::stack::{Frame, Stack};
use super::units::{Amount, Rate};

/// `Example` describes a resource: as a value in an outcome, and in words in a report.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "Example: Deserialize<'de>"))]
pub struct ProcessReport<Example = Description> {
    pub name: String,
    pub pid: u32,
    /// The status, or 128 plus the signal.
    pub exit: Option<i32>,
    pub growth: Option<Rate>,
    pub live: Option<Amount>,
    /// For a single run that was scanned, the part of `live` that nothing points to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<Amount>,
    /// For such a run, the rest of `live`.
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
    /// For a loop or a run, the resident memory at its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident: Option<ResidentReport>,
    /// Whether the scan found debug info that has lines, and no types to follow pointers by.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub lacks_types: bool,
    pub sites: Vec<Site>,
    /// In a run, what was live when a signal told the process to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_shutdown: Option<BeforeShutdown>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceReport<Example>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outliving: Vec<Outliving>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BeforeShutdown {
    pub live: Amount,
    pub sites: Vec<Site>,
}

impl ProcessReport {
    /// Returns the report of a process of which nothing has been measured.
    pub fn new(name: &str, pid: u32, exit: Option<i32>) -> Self {
        Self {
            name: name.to_owned(),
            pid,
            exit,
            growth: None,
            live: None,
            lost: None,
            reachable: None,
            peak: None,
            allocated: None,
            allocations: None,
            series: Vec::new(),
            resident: None,
            lacks_types: false,
            sites: Vec::new(),
            before_shutdown: None,
            resources: Vec::new(),
            outliving: Vec::new(),
        }
    }

    /// Returns the same report with its examples of resources in words.
    pub fn worded(self, words: fn(&Description) -> String) -> ProcessReport<String> {
        ProcessReport {
            name: self.name,
            pid: self.pid,
            exit: self.exit,
            growth: self.growth,
            live: self.live,
            lost: self.lost,
            reachable: self.reachable,
            peak: self.peak,
            allocated: self.allocated,
            allocations: self.allocations,
            series: self.series,
            resident: self.resident,
            lacks_types: self.lacks_types,
            sites: self.sites,
            before_shutdown: self.before_shutdown,
            resources: self.resources.into_iter().map(|resource| resource.worded(words)).collect(),
            outliving: self.outliving,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    #[serde(rename = "type")]
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub type_is_approximate: bool,
    pub growth: Option<Rate>,
    /// Why its growth is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub within_budget: bool,
    pub live: Amount,
    /// Live bytes at evenly spaced iterations, from the first to the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<i64>,
    pub stack: Stack,
    /// Whether its blocks are reachable, if a scan has shown that.
    pub reachable: Option<bool>,
    /// The path from a root to the block that points to most of its blocks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_held_by: Vec<Vec<String>>,
    /// The variable and the fields on the path of `held_by`, as far as debug info names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_through: Vec<String>,
    /// That path and those of `also_held_by`, each folded to the steps that the user knows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_in_short: Vec<Vec<String>>,
    /// Whether a step of the path of `held_by` is only a word that looks like a pointer.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub holder_is_approximate: bool,
    /// If its blocks are async tasks, what they run and where they wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Tasks>,
    /// If its blocks are the buffers of containers, the bytes of `live` that hold elements.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<u64>,
    /// The index of the site whose leak drags this one along.
    #[serde(rename = "owner", skip_serializing_if = "Option::is_none")]
    pub retainer: Option<usize>,
    /// For a retainer, what is live at it and at the sites that it drags along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retains: Option<Amount>,
    /// For a retainer, the blocks that keep each other alive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cycle: Vec<CycleMember>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Labelled>,
}

impl Site {
    /// Whether it has the lost blocks of a single run, and no rule accepts them.
    pub fn is_lost(&self) -> bool {
        self.growth.is_none() && self.reachable == Some(false) && self.allowed.is_none()
    }

    pub fn leaks(&self) -> bool {
        self.grows_unaccepted() || self.is_lost()
    }

    pub fn grows_unaccepted(&self) -> bool {
        self.growth.is_some() && self.allowed.is_none() && !self.within_budget
    }
}

/// Async tasks that run the same function, and have come equally far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tasks {
    pub function: String,
    pub count: u64,
    /// The `.await` at which they wait, if they have started and not finished.
    pub waiting_at: Option<Frame>,
    #[serde(rename = "finished", default, skip_serializing_if = "Not::not")]
    pub are_finished: bool,
}

impl Tasks {
    /// Adds them to a list that has the most numerous first.
    pub fn add_to(self, list: &mut Vec<Self>) {
        let is_alike = |other: &&mut Self| {
            (&other.function, other.are_finished) == (&self.function, self.are_finished)
                && other.waiting_at.as_ref().map(Frame::location)
                    == self.waiting_at.as_ref().map(Frame::location)
        };
        match list.iter_mut().find(is_alike) {
            Some(alike) => alike.count += self.count,
            None => list.push(self),
        }
        list.sort_by_key(|tasks| Reverse(tasks.count));
    }
}

/// A block in a cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CycleMember {
    #[serde(rename = "type")]
    pub type_name: String,
    pub frame: Option<Frame>,
    /// The field through which it points to the next, as `Type.field`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}
