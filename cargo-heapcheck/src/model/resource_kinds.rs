//! The kinds of resource that a check looks at, their budgets, and the functions that are declared.

use std::sync::Arc;

use heapcheck_tracer::declared::Declaration;

use super::budget::Budgets;

/// The kinds that need no declaration, in the order of the ledger's numbers for them.
pub const BUILT_IN: [&str; 4] = ["fds", "threads", "children", "mappings"];

pub fn is_threads(kind: &str) -> bool {
    kind == BUILT_IN[1]
}

pub struct ResourceKind {
    pub name: Arc<str>,
    /// Its `growth` and `live` budgets, which are numbers of resources.
    pub budgets: Budgets,
    pub is_on: bool,
    /// Where its entry stands, as `file:line`. A kind that is built in needs no entry.
    pub place: Option<String>,
}

pub struct DeclaredFunction {
    pub name: String,
    /// Its `kind` is the index of its entry.
    pub declaration: Declaration,
    /// Whether it is no error that no check has its library.
    pub is_optional: bool,
}

pub struct ResourceKinds {
    pub entries: Vec<ResourceKind>,
    pub functions: Vec<DeclaredFunction>,
}

impl Default for ResourceKinds {
    fn default() -> Self {
        let entry = |name: &str| ResourceKind {
            name: name.into(),
            budgets: Budgets::new(),
            is_on: true,
            place: None,
        };
        Self { entries: BUILT_IN.map(entry).into(), functions: Vec::new() }
    }
}

impl ResourceKinds {
    pub fn entry(&self, name: &str) -> Option<&ResourceKind> {
        self.entries.iter().find(|entry| *entry.name == *name)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.entry(name).is_none_or(|entry| entry.is_on)
    }

    /// Whether the entry of this index has functions that acquire its resources.
    pub fn is_declared(&self, index: usize) -> bool {
        self.functions.iter().any(|function| function.declaration.kind == index as u64)
    }

    /// Returns the kinds that every process has a figure for.
    pub fn always_measured(&self) -> impl Iterator<Item = &Arc<str>> {
        let entries = self.entries.iter().enumerate();
        entries
            .filter(|&(index, kind)| {
                kind.is_on && (index < BUILT_IN.len() || self.is_declared(index))
            })
            .map(|(_, kind)| &kind.name)
    }
}
