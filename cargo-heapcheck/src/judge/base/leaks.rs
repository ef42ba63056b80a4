//! Adds up what a check leaks by function, so that an old leak can be told from a new or a faster one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::judge::assessment::Assessment;
use crate::judge::baseline::function_of;
use crate::model::base::OLD_LEAK;
use crate::model::finding::Share;
use crate::model::stack::Stack;

/// A container's rate depends this much on how long ago it has doubled.
const AMORTISED_FACTOR: f64 = 2.5;

/// What one function gains per iteration: bytes, or resources of one kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leak {
    pub function: String,
    pub resource: Option<String>,
    /// The type of its heaviest site.
    pub type_name: String,
    steady: f64,
    /// The part that is in containers which double.
    amortised: f64,
    /// Its heaviest site in the check.
    #[serde(skip)]
    pub site: Option<Share>,
}

impl Leak {
    pub fn rate(&self) -> f64 {
        self.steady + self.amortised
    }

    pub fn is_of(&self, other: &Self) -> bool {
        (&self.function, &self.resource) == (&other.function, &other.resource)
    }

    /// Whether it is no faster than an `old` one.
    pub fn is_within(&self, old: &Self, tolerance: f64) -> bool {
        self.rate() <= old.steady * (1.0 + tolerance) + old.amortised * AMORTISED_FACTOR
    }

    /// Whether it may be an `old` one whose function has been renamed.
    pub fn is_like(&self, old: &Self, tolerance: f64) -> bool {
        self.resource == old.resource
            && self.is_within(old, tolerance)
            && old.is_within(self, tolerance)
    }
}

/// Returns a check's leaks, apart from those that `heapcheck.toml` accepts.
pub fn of(assessment: &Assessment) -> Vec<Leak> {
    let counts =
        |allowed: &Option<String>| allowed.as_deref().is_none_or(|reason| reason == OLD_LEAK);
    let mut leaks: BTreeMap<(String, Option<String>), Leak> = BTreeMap::new();
    let mut add = |stack: &Stack, part: Leak| {
        let function = function_of(stack);
        let leak = leaks.entry((function.clone(), part.resource.clone()));
        let leak = leak.or_insert(Leak { function, steady: 0.0, amortised: 0.0, ..part.clone() });
        leak.steady += part.steady;
        leak.amortised += part.amortised;
    };
    for (process, report) in assessment.details.processes.iter().enumerate() {
        for (index, site) in report.sites.iter().enumerate() {
            let Some(rate) = site.growth.filter(|_| counts(&site.allowed) && !site.within_budget)
            else {
                continue;
            };
            let (steady, amortised) =
                if rate.blocks < 0.001 { (0.0, rate.bytes) } else { (rate.bytes, 0.0) };
            let share = Share { process, site: index, value: rate.bytes };
            add(
                &site.stack,
                Leak {
                    type_name: site.type_name.clone(),
                    steady,
                    amortised,
                    site: Some(share),
                    ..Leak::default()
                },
            );
        }
        for kind in &report.resources {
            for site in kind
                .sites
                .iter()
                .filter(|site| site.growth > 0.0 && counts(&site.allowed) && !site.within_budget)
            {
                let (resource, type_name) = (Some(kind.name.clone()), kind.name.clone());
                add(
                    &site.stack,
                    Leak { resource, type_name, steady: site.growth, ..Leak::default() },
                );
            }
        }
    }
    leaks.into_values().collect()
}

pub fn functions<'a>(leaks: impl IntoIterator<Item = &'a Leak>) -> BTreeSet<String> {
    leaks.into_iter().map(|leak| leak.function.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_part_in_containers_may_swing() {
        let leak = |steady: f64, amortised: f64| Leak { steady, amortised, ..Leak::default() };
        assert!(leak(100.0, 40.0).is_within(&leak(100.0, 20.0), 0.05));
        assert!(!leak(150.0, 20.0).is_within(&leak(100.0, 20.0), 0.05));
        assert!(
            leak(96.0, 0.0).is_like(&leak(100.0, 0.0), 0.05)
                && !leak(50.0, 0.0).is_like(&leak(100.0, 0.0), 0.05)
        );
    }
}
