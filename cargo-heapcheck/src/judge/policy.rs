//! What one check is held to, and what must be measured for that.

use super::rules::Rules;
use crate::model::budget::{Budget, Budgets};
use crate::model::resource_kinds::{DeclaredFunction, ResourceKinds};
use crate::model::rules::RuleUsage;
use crate::model::settings::Settings;
use crate::model::units::Figure;

pub struct Policy<'a> {
    pub rules: &'a Rules,
    pub settings: &'a Settings,
    pub has_baseline: bool,
    /// The bytes of memory that the machine, or its container, has for all checks.
    pub memory: u64,
    /// Whether to find out which rules match nothing, which can take reading all debug info.
    pub tries_every_rule: bool,
    /// The rules that earlier checks have used, which this one need not try.
    pub used_before: RuleUsage,
}

/// Where a method takes `budgets`, they are those of one process.
impl Policy<'_> {
    fn limits(&self, budgets: &Budgets, is_wanted: impl Fn(Figure) -> bool) -> bool {
        self.has_baseline
            || budgets.keys().any(|&figure| is_wanted(figure))
            || self.rules.has_type_budget(is_wanted)
    }

    /// Returns the bytes that a check may gain before it is stopped, lest it take the machine down.
    pub fn most_gained(&self) -> i64 {
        (self.memory / 2).min(1 << 30) as i64
    }

    /// Whether the figures of single iterations are needed.
    pub fn needs_samples(&self, budgets: &Budgets) -> bool {
        self.settings.shows_figures || self.holds_figures(budgets)
    }

    /// Whether the verdict depends on them.
    pub fn holds_figures(&self, budgets: &Budgets) -> bool {
        self.limits(budgets, |figure| !matches!(figure, Figure::Growth | Figure::Resident))
    }

    /// Whether every allocation and release is needed, to find a peak.
    pub fn needs_events(&self, budgets: &Budgets) -> bool {
        self.settings.shows_figures || self.limits(budgets, |figure| figure == Figure::Peak)
    }

    /// Whether a verdict may depend on the C++ class of a site's blocks.
    pub fn needs_classes(&self) -> bool {
        self.rules.mention_types()
    }

    /// Whether a verdict may depend on a site's blocks being lost.
    pub fn needs_reach(&self) -> bool {
        self.rules.mention_reach()
    }

    /// Whether every site that has allocated is needed, to try the `[[type]]` entries on.
    pub fn needs_allocating_sites(&self) -> bool {
        self.tries_every_rule && self.used_before.types.len() < self.rules.types.len()
    }

    pub fn resource_kinds(&self) -> &ResourceKinds {
        &self.rules.resources
    }

    /// Returns the declared functions that no check has found so far, with their indices.
    pub fn functions_to_find(&self) -> Vec<(usize, &DeclaredFunction)> {
        self.rules.functions_not_found(&self.used_before)
    }

    /// Whether some growth may be accepted, or have a budget of its own.
    pub(super) fn divides_growth(&self) -> bool {
        self.settings.allow.is_some()
            || !self.settings.old_leaks.is_empty()
            || self.rules.bear_on_growth()
    }

    /// Returns the growth budget of the `[[type]]` entry with this index, or else the process's.
    pub(super) fn growth_budget<'b>(
        &'b self,
        budgets: &'b Budgets,
        type_entry: Option<usize>,
    ) -> Option<&'b Budget> {
        type_entry.map_or(budgets, |index| &self.rules.types[index].budgets).get(&Figure::Growth)
    }

    pub(super) fn resource_budget(&self, kind: &str, figure: Figure) -> Option<&Budget> {
        self.rules.resources.entry(kind)?.budgets.get(&figure)
    }
}
