//! Holds the settings that one table of `heapcheck.toml` gives, and applies them to a check.

use std::num::NonZeroU32;

use super::values::{Percentage, Skip, Time};
use crate::model::budget::Budgets;
use crate::model::settings::{Denial, MOST_ITERATIONS, Settings};

/// The settings of one table. Those that it gives override those of the layers before it.
#[derive(Default)]
pub struct Layer {
    pub budgets: Budgets,
    pub time: Option<Time>,
    pub timeout: Option<Time>,
    pub min_iterations: Option<NonZeroU32>,
    pub max_iterations: Option<NonZeroU32>,
    pub deny: Option<Vec<Denial>>,
    pub serial: Option<bool>,
    pub repeat: Option<bool>,
    pub skip: Option<Skip>,
    pub allow: Option<String>,
    pub baseline: Option<bool>,
    pub tolerance: Option<Percentage>,
}

impl Layer {
    pub fn apply_to(&self, settings: &mut Settings) {
        settings.budgets.extend(self.budgets.clone());
        set(&mut settings.time, self.time.map(|time| time.0));
        settings.time_can_stretch &= self.time.is_none();
        set(&mut settings.min_iterations, self.min_iterations.map(NonZeroU32::get));
        set(&mut settings.timeout, self.timeout.map(|time| time.0));
        set(
            &mut settings.max_iterations,
            self.max_iterations.map(|most| most.get().min(MOST_ITERATIONS)),
        );
        set(&mut settings.deny, self.deny.clone());
        set(&mut settings.serial, self.serial);
        set(&mut settings.repeat, self.repeat);
        set(&mut settings.skip, self.skip.as_ref().map(|skip| skip.0.clone()));
        set(&mut settings.allow, self.allow.clone().map(Some));
        set(&mut settings.baseline, self.baseline);
        set(&mut settings.tolerance, self.tolerance.map(|tolerance| tolerance.0));
    }
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
