//! Which entries of `heapcheck.toml` have had an effect, and which have not.

use std::collections::BTreeSet;

/// The entries that some check has needed.
#[derive(Clone, Debug, Default)]
pub struct RuleUsage {
    /// The indices of the `[[type]]` entries that have matched a site.
    pub types: BTreeSet<usize>,
    /// The indices of the `[[allow]]` entries that have accepted some growth.
    pub allows: BTreeSet<usize>,
    /// The kinds of resource that a process has held.
    pub resources: BTreeSet<String>,
    /// The declared functions that a process has called, or has a library for.
    pub functions: BTreeSet<String>,
}

impl RuleUsage {
    pub fn add(&mut self, other: &Self) {
        self.types.extend(&other.types);
        self.allows.extend(&other.allows);
        self.resources.extend(other.resources.iter().cloned());
        self.functions.extend(other.functions.iter().cloned());
    }
}

/// An entry that has had no effect. `place` is where it stands, as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnusedRule {
    Test { place: String },
    Type { place: String },
    Allow { place: String },
    Resource { name: String, place: String },
}
