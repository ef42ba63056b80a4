//! Finds the rules that match a site.

use super::mozilla::KnownEdges;
use super::rule_set::Rules;
use super::stacks::KnownFrames;
use crate::judge::infer::{self, TypeName};
use crate::model::stack::Stack;

/// The type of a block that nothing names.
pub const UNKNOWN_TYPE: &str = "void*";

/// What reading the process's memory has shown of a site's blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockFacts {
    /// Their class, from C++'s type information.
    pub class: Option<String>,
    pub is_reachable: Option<bool>,
}

/// What the rules say of one site.
pub struct Classification {
    pub type_name: TypeName,
    /// Its type by its stack alone, which does not depend on a block being live at some moment.
    pub stable_type: String,
    /// The `[[type]]` entries whose budgets it counts towards.
    pub budgeted_as: Vec<usize>,
    /// Why its growth is accepted.
    pub allowed: Option<String>,
    /// The `[[type]]` entries that match it, by its stack or by its type.
    pub type_entries: Vec<usize>,
    /// The `[[allow]]` entries that match it.
    pub allow_entries: Vec<usize>,
}

/// Matches many stacks against the rules, and remembers what it has found out about each frame.
pub struct Matcher<'a> {
    rules: &'a Rules,
    for_types: KnownFrames,
    for_allows: KnownFrames,
    for_imports: KnownEdges,
}

impl<'a> Matcher<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Self {
            rules,
            for_types: KnownFrames::default(),
            for_allows: KnownFrames::default(),
            for_imports: KnownEdges::default(),
        }
    }

    /// Applies the rules to a site. Where several entries match, the last one decides.
    pub fn classify(&mut self, stack: &Stack, facts: &BlockFacts) -> Classification {
        let rules = self.rules;
        let exact = |name: &str| TypeName { name: name.to_owned(), is_approximate: false };
        let mut type_entries = rules.type_stacks.matching(stack, &mut self.for_types);
        let named = type_entries.last().map(|&index| exact(&rules.types[index].name));
        let own = named.or_else(|| infer::infer(stack));
        let stable = own.clone().unwrap_or_else(|| {
            exact(rules.imports.types.name(stack, &mut self.for_imports).unwrap_or(UNKNOWN_TYPE))
        });
        // Baselines of format 1 have these blocks as `void*`, so that stays their stable type.
        let raw = || infer::by_allocating_type(stack).filter(|_| stable.name == UNKNOWN_TYPE);
        let type_name = own
            .or(facts.class.as_deref().map(exact))
            .or_else(raw)
            .unwrap_or_else(|| stable.clone());
        let budgeted =
            rules.budgeted.iter().filter(|(_, pattern)| pattern.matches(&type_name.name));
        let budgeted_as = Vec::from_iter(budgeted.map(|&(index, _)| index));
        type_entries.extend(&budgeted_as);

        let allow_entries = self.allow_entries(stack, &type_name.name);
        let allowed = match allow_entries.last() {
            Some(&index) => Some(rules.allows[index].0.reason.clone()),
            None => self.suppression_reason(stack, facts),
        };
        Classification {
            type_name,
            stable_type: stable.name,
            budgeted_as,
            allowed,
            type_entries,
            allow_entries,
        }
    }

    /// Returns the reason of the first imported suppression that accepts the site.
    fn suppression_reason(&self, stack: &Stack, facts: &BlockFacts) -> Option<String> {
        let (_, reason) = self.rules.imports.suppressions.iter().find(|(suppression, _)| {
            suppression.covers(facts.is_reachable) && suppression.matches(stack)
        })?;
        Some(reason.clone())
    }

    /// Returns the indices of the `[[allow]]` entries that match a site.
    fn allow_entries(&mut self, stack: &Stack, type_name: &str) -> Vec<usize> {
        let by_stack = self.rules.allow_stacks.matching(stack, &mut self.for_allows);
        let mut matching = Vec::new();
        for (index, (entry, pattern)) in self.rules.allows.iter().enumerate() {
            if (entry.stack.is_empty() || by_stack.binary_search(&index).is_ok())
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(type_name))
            {
                matching.push(index);
            }
        }
        matching
    }
}
