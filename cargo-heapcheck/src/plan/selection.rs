//! Holds what the command line selects, and the plan of checks that results.

use std::collections::HashSet;

use super::filter::Filter;
use super::workspace::Workspace;
use crate::model::checks::{LoopCheck, NotRun, Planned, TestCheck};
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

    /// Returns the selection of all tests in the same targets of another revision's workspace, or
    /// `None` if it has none of the packages or targets that are named.
    pub fn of_all_in(&self, workspace: &Workspace) -> Option<Self> {
        Some(Self {
            filter: Filter { ignored: self.filter.ignored, ..Filter::default() },
            partition: None,
            package_flags: known_flags(&self.package_flags, workspace)?,
            target_flags: known_flags(&self.target_flags, workspace)?,
            ..*self
        })
    }

    /// Returns whether the loop is selected. A loop belongs to no package or target, so choosing
    /// among those leaves it out.
    pub fn has_loop(&self, name: &str) -> bool {
        !self.names_packages && !self.narrows_targets && self.filter.selects_loop(name)
    }
}

/// Drops the flags whose values name nothing in a workspace. Returns `None` if that drops them all.
fn known_flags(flags: &[String], workspace: &Workspace) -> Option<Vec<String>> {
    let given = flags.chunk_by(|_, next| !next.starts_with("--"));
    let known = given
        .filter(|words| words.get(1).is_none_or(|name| workspace.has_selected(&words[0], name)));
    let known = Vec::from_iter(known.flatten().cloned());
    (flags.is_empty() || !known.is_empty()).then_some(known)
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
    /// The name of every test that was listed and every declared loop, selected or not.
    pub known: HashSet<String>,
    /// How many checks the filters select, in all partitions.
    pub selected: usize,
    /// A hash of the selected checks, which is the same for every partition of one selection.
    pub fingerprint: String,
}

impl Plan {
    /// Lists the checks to run.
    pub fn checks(&self) -> impl Iterator<Item = Planned<'_>> {
        self.tests.iter().map(Planned::Test).chain(self.loops.iter().map(Planned::Loop))
    }

    /// Keeps only the checks whose names are wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.tests.retain(|test| is_wanted(&test.name));
        self.loops.retain(|check| is_wanted(&check.name));
    }

    /// Returns whether there is no check to run.
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.loops.is_empty()
    }
}
