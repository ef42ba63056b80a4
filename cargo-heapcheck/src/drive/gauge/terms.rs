//! What a process is held to, and what must be measured for that.

use heapcheck_tracer::protocol::TracerOptions;

use crate::judge::parts::Part;
use crate::judge::rules::Rules;
use crate::model::budget::{Budget, Budgets};
use crate::model::harness::Harness;
use crate::model::units::Figure;
use crate::observe::symbols::Symbols;

#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub symbols: &'a Symbols,
    pub rules: &'a Rules,
    pub budgets: &'a Budgets,
    pub has_baseline: bool,
    /// Why all its growth is accepted.
    pub allowed: Option<&'a str>,
    /// What runs its tests, and is to be left out.
    pub harness: Option<Harness>,
}

impl<'a> Terms<'a> {
    fn limits(self, is_wanted: impl Fn(Figure) -> bool) -> bool {
        self.has_baseline
            || self.budgets.keys().any(|&it| is_wanted(it))
            || self.rules.has_type_budget(is_wanted)
    }

    /// Whether some growth may be accepted, or have a budget of its own.
    pub fn divide_growth(self) -> bool {
        self.allowed.is_some() || self.rules.bear_on_growth()
    }

    pub fn need_samples(self) -> bool {
        self.limits(|figure| figure != Figure::Growth)
    }

    pub fn need_events(self) -> bool {
        self.limits(|figure| figure == Figure::Peak)
    }

    pub fn orders(self) -> TracerOptions {
        TracerOptions { events: self.need_events(), resources: true, ..TracerOptions::default() }
    }

    pub fn growth_budget(self, part: Part) -> Option<&'a Budget> {
        match part {
            Part::Type(index) => self.rules.types[index].budgets.get(&Figure::Growth),
            _ => self.budgets.get(&Figure::Growth),
        }
    }
}
