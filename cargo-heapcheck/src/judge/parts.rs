//! Judges growth in parts: each type that has a budget of its own, what is allowed, and the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::growth::{self, Deadline, Growth, GrowthVerdict, Schedule};
use crate::model::history::History;
use crate::model::units::{Bytes, SiteId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Rest,
    /// The index of a `[[type]]` entry.
    Type(usize),
    Allowed,
}

#[derive(Clone, Debug, Default)]
pub struct GrowthByGroup {
    pub parts: Vec<(Part, GrowthVerdict)>,
    pub allowed: Growth,
    /// That on each kind of resource. All else here is about blocks.
    pub resources: BTreeMap<Arc<str>, GrowthByGroup>,
}

/// A site that is not in `parts` belongs to the rest.
pub fn judge(
    history: &History,
    parts: &BTreeMap<SiteId, Part>,
    budget: impl Fn(Part) -> Bytes,
    schedule: Schedule,
    deadline: Deadline,
) -> GrowthByGroup {
    let mut ruling = GrowthByGroup::default();
    for part in BTreeSet::from_iter(parts.values().copied().chain([Part::Rest])) {
        let is_member = |site| parts.get(&site).copied().unwrap_or(Part::Rest) == part;
        let own = (!parts.is_empty()).then(|| history.only(is_member));
        let own = own.as_ref().unwrap_or(history);
        match part {
            Part::Allowed => {
                ruling.allowed = growth::so_far(own);
                // The rate of a container that doubles takes a few of its doublings to measure.
                if deadline == Deadline::Ahead
                    && own.iterations < schedule.noisy
                    && !ruling.allowed.sites.is_empty()
                {
                    ruling.parts.push((part, GrowthVerdict::Open(Growth::default())));
                }
            }
            _ => ruling.parts.push((part, growth::judge(own, budget(part), schedule, deadline))),
        }
    }
    ruling
}

impl GrowthByGroup {
    fn gravity(verdict: &GrowthVerdict) -> u8 {
        match verdict {
            GrowthVerdict::Clean(_) => 0,
            GrowthVerdict::Undecided(..) => 1,
            GrowthVerdict::Open(_) => 2,
            GrowthVerdict::Leak(..) => 3,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.overall(), GrowthVerdict::Open(_))
    }

    pub fn has_leak(&self) -> bool {
        [self]
            .into_iter()
            .chain(self.resources.values())
            .any(|it| matches!(it.overall(), GrowthVerdict::Leak(..)))
    }

    pub fn has_growing_resource(&self) -> bool {
        self.resources.values().any(|it| !it.growing().sites.is_empty())
    }

    /// Whether more iterations are needed, for blocks or resources of any of the processes. A leak ends
    /// them. With `is_thorough`, one of blocks waits for a steady one of resources, and the other way
    /// round, since either may explain the other.
    pub fn any_is_open<'a>(
        rulings: impl Iterator<Item = &'a Self> + Clone,
        is_thorough: bool,
    ) -> bool {
        let blocks = Vec::from_iter(rulings.clone().map(Self::overall));
        let resources =
            Vec::from_iter(rulings.flat_map(|it| it.resources.values()).map(Self::overall));
        let leaks =
            |all: &[GrowthVerdict]| all.iter().any(|it| matches!(it, GrowthVerdict::Leak(..)));
        let is_steady = |all: &[GrowthVerdict]| {
            !leaks(all)
                && all
                    .iter()
                    .any(|it| matches!(it, GrowthVerdict::Open(growth) if growth.awaits_proof))
        };
        match leaks(&blocks) || leaks(&resources) {
            true => is_thorough && (is_steady(&blocks) || is_steady(&resources)),
            false => blocks.iter().chain(&resources).any(|it| matches!(it, GrowthVerdict::Open(_))),
        }
    }

    /// The parts that decide the verdict.
    pub fn gravest(&self) -> impl Iterator<Item = &(Part, GrowthVerdict)> {
        let most = self.parts.iter().map(|(_, verdict)| Self::gravity(verdict)).max();
        self.parts.iter().filter(move |(_, verdict)| Some(Self::gravity(verdict)) == most)
    }

    /// The gravest verdict, with the growth of all parts that have it.
    pub fn overall(&self) -> GrowthVerdict {
        let mut gravest = self.gravest().map(|(_, verdict)| verdict);
        let mut overall =
            gravest.next().cloned().unwrap_or(GrowthVerdict::Clean(Growth::default()));
        for other in gravest.map(GrowthVerdict::growth) {
            let growth = overall.growth_mut();
            growth.sites.extend(other.sites.clone());
            growth.awaits_proof &= other.awaits_proof;
        }
        overall
    }

    /// All growth that is reported: what decides the verdict, and what is accepted.
    pub fn growing(&self) -> Growth {
        let mut growth = self.accepted();
        growth.sites.extend(self.overall().growth().sites.clone());
        growth
    }

    /// The growth that samples allow for. A gain that is undecided does not count as growth.
    pub fn established(&self) -> Growth {
        match self.overall() {
            GrowthVerdict::Undecided(..) => self.accepted(),
            _ => self.growing(),
        }
    }

    pub fn accepted(&self) -> Growth {
        let mut growth = self.within_budget();
        growth.sites.extend(self.allowed.sites.clone());
        growth
    }

    /// The growth of the parts that are within their budgets.
    pub fn within_budget(&self) -> Growth {
        let clean =
            self.parts.iter().filter(|(_, verdict)| matches!(verdict, GrowthVerdict::Clean(_)));
        let sites = clean.flat_map(|(_, verdict)| verdict.growth().sites.clone()).collect();
        Growth { sites, awaits_proof: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::Amount;

    /// Site 0 gains 10 bytes per iteration, and site 1 gains 100.
    fn ruling(parts: &[(u32, Part)], rest: u64, typed: u64) -> GrowthByGroup {
        let mut history = History::default();
        for _ in 0..2048 {
            history.record([(SiteId(0), Amount::block(10)), (SiteId(1), Amount::block(100))]);
        }
        let parts = parts.iter().map(|&(site, part)| (SiteId(site), part)).collect();
        let budget = |part| Bytes(if part == Part::Rest { rest } else { typed });
        judge(&history, &parts, budget, Schedule::for_test(16), Deadline::Ahead)
    }

    fn leaked(ruling: &GrowthByGroup) -> Option<f64> {
        matches!(ruling.overall(), GrowthVerdict::Leak(..))
            .then(|| ruling.overall().growth().total().bytes)
    }

    #[test]
    fn allowed_growth_is_counted_and_hides_no_other() {
        let ruling = ruling(&[(1, Part::Allowed)], 0, 0);
        assert_eq!((leaked(&ruling), ruling.allowed.total().bytes), (Some(10.0), 100.0));
    }

    #[test]
    fn a_type_has_its_own_budget_and_no_share_in_the_tests() {
        let typed = [(1, Part::Type(0))];
        assert_eq!(ruling(&typed, 10, 100).within_budget().total().bytes, 110.0);
        assert_eq!(leaked(&ruling(&typed, 1000, 99)), Some(100.0));
        assert_eq!(leaked(&ruling(&typed, 0, 1000)), Some(10.0));
        assert_eq!(leaked(&ruling(&typed, 0, 0)), Some(110.0));
    }
}
