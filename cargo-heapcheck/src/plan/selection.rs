//! The checks that a command has selected.

use std::collections::HashSet;

use crate::model::checks::{LoopCheck, NotRun, TestCheck};
use crate::model::rules::UnusedRule;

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
    /// A hash of those, which is the same for every partition of one selection.
    pub fingerprint: String,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.loops.is_empty()
    }
}
