//! Holds what the command line selects, and the plan of checks that results.

use std::collections::HashSet;

use super::filter::Filter;
use crate::model::checks::{LoopCheck, NotRun, TestCheck};
use crate::model::partition::Partition;
use crate::model::rules::UnusedRule;

/// The packages, targets and names that the command line selects.
pub struct Selection {
    pub filter: Filter,
    pub partition: Option<Partition>,
    /// Cargo's flags that select packages.
    pub package_flags: Vec<String>,
    /// Cargo's flags that select targets.
    pub target_flags: Vec<String>,
    /// Whether `--package` is given.
    pub names_packages: bool,
    /// Whether `--exclude` is given.
    pub excludes_packages: bool,
    /// Whether the target flags leave out some kinds of target.
    pub narrows_targets: bool,
}

impl Selection {
    /// Returns whether no name, package, target or partition narrows the selection.
    pub fn is_unfiltered(&self) -> bool {
        !self.filter.has_patterns()
            && !self.names_packages
            && !self.excludes_packages
            && !self.narrows_targets
            && self.partition.is_none()
    }

    /// Returns whether the loop is selected. A loop belongs to no package or target, so choosing
    /// among those leaves it out.
    pub fn has_loop(&self, name: &str) -> bool {
        !self.names_packages && !self.narrows_targets && self.filter.selects_loop(name)
    }
}

/// The checks that a command is going to run, and those that it only reports.
#[derive(Default)]
pub struct Plan {
    pub tests: Vec<TestCheck>,
    pub loops: Vec<LoopCheck>,
    pub not_run: Vec<NotRun>,
    /// The `[[test]]` entries that match no test.
    pub unused: Vec<UnusedRule>,
    /// Whether every test of the workspace was listed and selected.
    pub is_whole: bool,
    /// The name of every test that was listed, selected or not.
    pub known: HashSet<String>,
    /// How many checks the filters select, in all partitions.
    pub selected: usize,
    /// A hash of the selected checks, which is the same for every partition of one selection.
    pub fingerprint: String,
}

impl Plan {
    /// Returns whether there is no check to run.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.loops.is_empty()
    }
}
