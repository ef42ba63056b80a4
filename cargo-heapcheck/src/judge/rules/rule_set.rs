//! Holds the `[[type]]`, `[[allow]]` and `[[resource]]` entries of a configuration, and the files
//! that it imports.

use super::mozilla::TypeDatabase;
use super::stacks::StackPatterns;
use super::suppressions::Suppression;
use super::type_pattern::TypePattern;
use crate::model::budget::Budgets;
use crate::model::error::RuleEntry;
use crate::model::resource_kinds::{BUILT_IN, DeclaredFunction, ResourceKinds};
use crate::model::rules::{RuleUsage, UnusedRule};
use crate::model::units::Figure;

/// A `[[type]]` entry.
pub struct TypeEntry {
    pub name: String,
    /// The pattern of the stacks that have this type. It is empty if the entry only gives budgets.
    pub stack: Vec<String>,
    pub budgets: Budgets,
    /// Where the entry stands, as `file:line`.
    pub place: String,
}

/// An `[[allow]]` entry.
pub struct AllowEntry {
    pub stack: Vec<String>,
    pub type_name: Option<String>,
    pub reason: String,
    pub place: String,
}

/// What has been read from other tools' files.
#[derive(Default)]
pub struct Imports {
    pub types: TypeDatabase,
    /// Each suppression, with the reason that reports give for what it accepts.
    pub suppressions: Vec<(Suppression, String)>,
}

/// All rules of a configuration, indexed for matching.
#[derive(Default)]
pub struct Rules {
    pub resources: ResourceKinds,
    pub types: Vec<TypeEntry>,
    pub(super) type_stacks: StackPatterns,
    /// The index and the pattern of each `[[type]]` entry that has a budget.
    pub(super) budgeted: Vec<(usize, TypePattern)>,
    pub(super) allows: Vec<(AllowEntry, Option<TypePattern>)>,
    pub(super) allow_stacks: StackPatterns,
    pub(super) imports: Imports,
}

impl Rules {
    pub fn new(types: Vec<TypeEntry>, allows: Vec<AllowEntry>, imports: Imports) -> Self {
        let with_budgets = types.iter().enumerate().filter(|(_, entry)| !entry.budgets.is_empty());
        let with_pattern = |entry: AllowEntry| {
            let pattern = entry.type_name.as_deref().map(TypePattern::new);
            (entry, pattern)
        };
        Self {
            type_stacks: StackPatterns::new(types.iter().map(|entry| &entry.stack[..])),
            budgeted: with_budgets
                .map(|(index, entry)| (index, TypePattern::new(&entry.name)))
                .collect(),
            allow_stacks: StackPatterns::new(allows.iter().map(|entry| &entry.stack[..])),
            allows: allows.into_iter().map(with_pattern).collect(),
            resources: ResourceKinds::default(),
            types,
            imports,
        }
    }

    /// Whether a `[[type]]` entry has a budget for one of the wanted figures.
    pub fn has_type_budget(&self, is_wanted: impl Fn(Figure) -> bool) -> bool {
        self.budgeted
            .iter()
            .any(|&(index, _)| self.types[index].budgets.keys().any(|&figure| is_wanted(figure)))
    }

    /// Returns an entry whose budget is for a type that no rule names, and so needs debug info.
    pub fn budget_for_inferred_type(&self) -> Option<RuleEntry> {
        let named = || self.types.iter().filter(|entry| !entry.stack.is_empty());
        let is_inferred = |pattern: &TypePattern| {
            !named().any(|entry| pattern.matches(&entry.name))
                && !self.imports.types.names().any(|name| pattern.matches(name))
        };
        self.budgeted
            .iter()
            .find(|(_, pattern)| is_inferred(pattern))
            .map(|&(index, _)| &self.types[index])
            .map(|entry| RuleEntry { name: entry.name.clone(), place: entry.place.clone() })
    }

    /// Whether any site's growth may be judged apart from the rest.
    pub fn bear_on_growth(&self) -> bool {
        !self.allows.is_empty()
            || !self.imports.suppressions.is_empty()
            || self.has_type_budget(|figure| figure == Figure::Growth)
    }

    /// Whether a verdict may depend on a site's type.
    pub fn mention_types(&self) -> bool {
        !self.budgeted.is_empty() || self.allows.iter().any(|(_, pattern)| pattern.is_some())
    }

    /// Whether a verdict may depend on a site being lost.
    pub fn mention_reach(&self) -> bool {
        self.imports.suppressions.iter().any(|(suppression, _)| {
            !suppression.covers(Some(true)) || !suppression.covers(Some(false))
        })
    }

    /// Returns the declared functions that must be found and have not been, with their indices.
    pub fn functions_not_found(&self, used: &RuleUsage) -> Vec<(usize, &DeclaredFunction)> {
        let functions = self.resources.functions.iter().enumerate();
        functions
            .filter(|(_, function)| {
                !function.is_optional && !used.functions.contains(&function.name)
            })
            .collect()
    }

    /// Returns each entry that has had no effect.
    pub fn unused(&self, used: &RuleUsage) -> Vec<UnusedRule> {
        let mut unused = Vec::new();
        for (index, entry) in self.types.iter().enumerate() {
            if !used.types.contains(&index) {
                unused.push(UnusedRule::Type { place: entry.place.clone() });
            }
        }
        for (index, (entry, _)) in self.allows.iter().enumerate() {
            if !used.allows.contains(&index) {
                unused.push(UnusedRule::Allow { place: entry.place.clone() });
            }
        }
        for (index, kind) in self.resources.entries.iter().enumerate().skip(BUILT_IN.len()) {
            if kind.is_on
                && !self.resources.is_declared(index)
                && !used.resources.contains(&*kind.name)
            {
                let place = kind.place.clone().unwrap_or_default();
                unused.push(UnusedRule::Resource { name: kind.name.to_string(), place });
            }
        }
        unused
    }
}
