//! Finds out whether a binary has the debug info that the configuration depends on.
//!
//! The binary itself is asked, because `strip` and `RUSTFLAGS` overrule a profile's `debug`.

use std::cell::LazyCell;

use super::config::Config;
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::observe::executable;

/// What a binary's checks lose for lack of debug info.
pub struct MissingDebugInfo {
    /// The error, if an inferred type has a budget. The sites would have no type, and the budget
    /// would hold whatever the program does.
    pub for_budget: Option<MeasureError>,
    /// Whether a baseline of one of its tests would have neither types nor inlined functions.
    pub for_baselines: bool,
}

impl MissingDebugInfo {
    /// Reads the binary's debug info only if something depends on it, since that takes time.
    pub fn of(launch: &Launch, config: &Config) -> Self {
        let is_missing = LazyCell::new(|| !executable::has_own_debug_info(&launch.path()));
        let budget = config.rules.budget_for_inferred_type();
        let mut layers = config.tests.iter().map(|entry| &entry.layer).chain([&config.defaults]);
        let has_baselines = layers.any(|layer| layer.baseline == Some(true));
        Self {
            for_budget: budget.filter(|_| *is_missing).map(MeasureError::NoDebugInfo),
            for_baselines: has_baselines && *is_missing,
        }
    }
}
