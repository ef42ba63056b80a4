//! The kinds of resource that a check looks at, their budgets, and the functions that are declared.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use heapcheck_tracer::declared::Declaration;

use crate::model::budget::Budgets;
use crate::os::parallel::lock;

/// In the order of the ledger's numbers for them.
pub const BUILT_IN: [&str; 4] = ["fds", "threads", "children", "mappings"];

pub struct ResourceKind {
    pub name: Arc<str>,
    /// `growth` and `live`, in numbers.
    pub budgets: Budgets,
    pub is_on: bool,
    /// `file:line`, or nothing for one that is built in.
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
    /// The functions that some process has had, and the kinds that some has held.
    met: Mutex<BTreeSet<String>>,
}

impl Default for ResourceKinds {
    fn default() -> Self {
        let entry = |name: &str| ResourceKind {
            name: name.into(),
            budgets: Budgets::new(),
            is_on: true,
            place: None,
        };
        Self { entries: BUILT_IN.map(entry).into(), functions: Vec::new(), met: Mutex::default() }
    }
}

impl ResourceKinds {
    pub fn entry(&self, name: &str) -> Option<&ResourceKind> {
        self.entries.iter().find(|entry| *entry.name == *name)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.entry(name).is_none_or(|entry| entry.is_on)
    }

    fn is_declared(&self, index: usize) -> bool {
        self.functions.iter().any(|function| function.declaration.kind == index as u64)
    }

    /// Those that every process has a figure for.
    pub fn standing(&self) -> impl Iterator<Item = &Arc<str>> {
        let entries = self.entries.iter().enumerate();
        entries
            .filter(|&(index, it)| it.is_on && (index < BUILT_IN.len() || self.is_declared(index)))
            .map(|(_, it)| &it.name)
    }

    pub fn note_met(&self, name: &str) {
        lock(&self.met).insert(name.to_owned());
    }

    /// With their indices.
    pub fn unfound(&self) -> Vec<(usize, &DeclaredFunction)> {
        let (met, functions) = (lock(&self.met), self.functions.iter().enumerate());
        functions.filter(|(_, it)| !it.is_optional && !met.contains(&it.name)).collect()
    }

    /// A warning for each budget whose kind no program has named.
    pub fn unused(&self) -> Vec<String> {
        let named = self.entries.iter().enumerate().skip(BUILT_IN.len());
        let unused = named.filter(|(index, it)| {
            it.is_on && !self.is_declared(*index) && !lock(&self.met).contains(&*it.name)
        });
        let warning = |(_, it): (usize, &ResourceKind)| {
            let place = it.place.as_deref().unwrap_or_default();
            format!(
                "the [[resource]] entry at {place} is for `{}`, which no program has acquired; built in are {}",
                it.name,
                BUILT_IN.join(", ")
            )
        };
        unused.map(warning).collect()
    }
}
