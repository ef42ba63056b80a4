//! Judges growth in parts: each type that has a budget of its own, what is allowed, and the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::classifier::Classifier;
use super::growth::{self, Growth, GrowthVerdict, Schedule};
use super::policy::Policy;
use crate::model::budget::Budgets;
use crate::model::history::History;
use crate::model::measurement::{Deadline, IterationCost, Observations};
use crate::model::resource_kinds::is_threads;
use crate::model::units::{Bytes, Figure, Iteration, SiteId};

/// A set of sites whose growth is judged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The sites that are in no other part.
    Rest,
    /// The sites that count towards the budget of the `[[type]]` entry with this index.
    Type(usize),
    /// The sites whose growth a rule accepts.
    Allowed,
}

impl Part {
    /// Returns the index of the part's `[[type]]` entry, if it has one.
    pub fn type_entry(self) -> Option<usize> {
        match self {
            Self::Type(index) => Some(index),
            Self::Rest | Self::Allowed => None,
        }
    }
}

/// The verdict on each part of one process.
#[derive(Clone, Debug, Default)]
pub struct GrowthByGroup {
    pub parts: Vec<(Part, GrowthVerdict)>,
    pub allowed: Growth,
    /// The verdicts on each kind of resource. The other fields are about blocks.
    pub resources: BTreeMap<Arc<str>, GrowthByGroup>,
}

/// Returns how many iterations each conclusion needs in a process of which this has been observed.
pub fn schedule(
    policy: &Policy,
    observed: &Observations,
    budgets: &Budgets,
    cost: IterationCost,
) -> Schedule {
    let (history, least) = (&observed.history, policy.settings.min_iterations);
    if let IterationCost::Watch(_) = cost {
        return Schedule::for_watch(history.iterations);
    }
    let IterationCost::Test { fastest } = cost else {
        // A loop's history begins with the end of its warm-up.
        return Schedule {
            least: least.saturating_add(1),
            ..Schedule::for_loop(history.iterations)
        };
    };
    // The baseline of something that changes must not depend on the machine's speed.
    let affordable = if policy.has_baseline && !history.changed_sites().is_empty() {
        Iteration::MAX
    } else {
        growth::AFFORDABLE.div_duration_f64(fastest) as Iteration
    };
    let schedule =
        Schedule { least, ..Schedule::for_test(affordable).with_patience_for(history, affordable) };
    if observed.is_empty() {
        // Figures are taken from warm iterations, which must be known to do the test's work.
        let needs_repeat = history.allocator_may_recycle || policy.needs_samples(budgets);
        return schedule.for_empty_test(fastest, needs_repeat);
    }
    schedule
}

/// Judges the blocks and each kind of resource of one process.
pub fn judge_process(
    classifier: &mut Classifier,
    observed: &Observations,
    budgets: &Budgets,
    schedule: Schedule,
    deadline: Deadline,
) -> GrowthByGroup {
    let policy = classifier.policy;
    let budget = |part: Part| policy.growth_budget(budgets, part.type_entry());
    let mut parts = BTreeMap::new();
    if policy.divides_growth() {
        for site in observed.history.changed_sites() {
            let class = &classifier.classify(observed, site).class;
            let mut types = class.budgeted_as.iter().rev().map(|&index| Part::Type(index));
            if class.allowed.is_some() {
                parts.insert(site, Part::Allowed);
            } else if let Some(part) = types.find(|&part| budget(part).is_some()) {
                parts.insert(site, part);
            }
        }
    }
    let limit = |part| Bytes(budget(part).map_or(0, |budget| budget.limit));
    let mut growth = judge(&observed.history, &parts, limit, schedule, deadline);
    for (kind, history) in &observed.resources {
        let changed = history.changed_sites();
        let mut parts = BTreeMap::new();
        for &site in &changed {
            if policy.divides_growth()
                && classifier.classify(observed, site).class.allowed.is_some()
            {
                parts.insert(site, Part::Allowed);
            }
        }
        let limit =
            Bytes(policy.resource_budget(kind, Figure::Growth).map_or(0, |budget| budget.limit));
        let schedule = if is_threads(kind) { schedule.for_threads() } else { schedule };
        // Unlike a block, a resource has no spare room that could hide growth for a few iterations.
        let own = if changed.is_empty() {
            judge(&history.only(|_| false), &parts, |_| Bytes(0), schedule, deadline)
        } else {
            judge(history, &parts, |_| limit, schedule, deadline)
        };
        growth.resources.insert(Arc::clone(kind), own);
    }
    growth
}

/// Judges one history. A site that is not in `parts` belongs to the rest.
fn judge(
    history: &History,
    parts: &BTreeMap<SiteId, Part>,
    budget: impl Fn(Part) -> Bytes,
    schedule: Schedule,
    deadline: Deadline,
) -> GrowthByGroup {
    let mut growth = GrowthByGroup::default();
    for part in BTreeSet::from_iter(parts.values().copied().chain([Part::Rest])) {
        let is_member = |site| parts.get(&site).copied().unwrap_or(Part::Rest) == part;
        let own = if parts.is_empty() { history } else { &history.only(is_member) };
        match part {
            Part::Allowed => {
                growth.allowed = growth::so_far(own);
                // The rate of a container that doubles takes a few of its doublings to measure.
                if deadline == Deadline::Ahead
                    && own.iterations < schedule.noisy
                    && !growth.allowed.sites.is_empty()
                {
                    growth.parts.push((part, GrowthVerdict::Open(Growth::default())));
                }
            }
            _ => growth.parts.push((part, growth::judge(own, budget(part), schedule, deadline))),
        }
    }
    growth
}

impl GrowthByGroup {
    /// Ranks verdicts from the best to the worst.
    fn rank(verdict: &GrowthVerdict) -> u8 {
        match verdict {
            GrowthVerdict::Clean(_) => 0,
            GrowthVerdict::Undecided(..) => 1,
            GrowthVerdict::Open(_) => 2,
            GrowthVerdict::Leak(..) => 3,
        }
    }

    /// Whether the blocks need more iterations.
    pub fn is_open(&self) -> bool {
        matches!(self.overall(), GrowthVerdict::Open(_))
    }

    /// Whether blocks or any kind of resource leak.
    pub fn has_leak(&self) -> bool {
        self.blocks_and_resources().any(|growth| growth.overall().is_leak())
    }

    pub fn has_growing_resource(&self) -> bool {
        self.resources.values().any(|resource| !resource.growing().sites.is_empty())
    }

    /// Whether more iterations are needed, for the blocks or the resources of any of the processes.
    /// A leak in one of them makes the others needless.
    pub fn any_is_open(processes: &[&Self]) -> bool {
        let mut all = processes.iter().flat_map(|process| process.blocks_and_resources());
        !processes.iter().any(|process| process.has_leak()) && all.any(Self::is_open)
    }

    /// Whether blocks leak while resources grow steadily, or the other way round. More iterations
    /// may then show that one explains the other.
    pub fn any_leak_awaits_its_cause(processes: &[&Self]) -> bool {
        let blocks = Vec::from_iter(processes.iter().map(|process| process.overall()));
        let resources = processes.iter().flat_map(|process| process.resources.values());
        let resources = Vec::from_iter(resources.map(Self::overall));
        let leaks = |verdicts: &[GrowthVerdict]| verdicts.iter().any(GrowthVerdict::is_leak);
        let is_steady = |verdict: &GrowthVerdict| matches!(verdict, GrowthVerdict::Open(growth) if growth.is_steady);
        // Threads are too heavy to be piled up until their blocks have a verdict too.
        let leaks_threads = |process: &&Self| {
            process.resources.iter().any(|(kind, own)| is_threads(kind) && own.overall().is_leak())
        };
        match (leaks(&blocks), leaks(&resources)) {
            (true, false) => resources.iter().any(is_steady),
            (false, true) => blocks.iter().any(is_steady) && !processes.iter().any(leaks_threads),
            (true, true) | (false, false) => false,
        }
    }

    pub fn blocks_and_resources(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.resources.values())
    }

    /// Returns the parts that have the worst verdict.
    pub fn worst_parts(&self) -> impl Iterator<Item = &(Part, GrowthVerdict)> {
        let most = self.parts.iter().map(|(_, verdict)| Self::rank(verdict)).max();
        self.parts.iter().filter(move |(_, verdict)| Some(Self::rank(verdict)) == most)
    }

    /// Returns the worst verdict, with the growth of all parts that have it.
    pub fn overall(&self) -> GrowthVerdict {
        let mut worst = self.worst_parts().map(|(_, verdict)| verdict);
        let mut overall = worst.next().cloned().unwrap_or(GrowthVerdict::Clean(Growth::default()));
        for other in worst.map(GrowthVerdict::growth) {
            let growth = overall.growth_mut();
            growth.sites.extend(other.sites.clone());
            growth.is_steady |= other.is_steady;
            growth.is_filling |= other.is_filling;
        }
        overall
    }

    /// Returns all growth that is reported: what decides the verdict, and what is accepted.
    pub fn growing(&self) -> Growth {
        let mut growth = self.accepted();
        growth.sites.extend(self.overall().growth().sites.clone());
        growth
    }

    /// Returns the growth that samples allow for. A gain that is undecided does not count.
    pub fn established(&self) -> Growth {
        match self.overall() {
            GrowthVerdict::Undecided(..) => self.accepted(),
            _ => self.growing(),
        }
    }

    /// Returns the growth that is allowed, or within a budget.
    pub fn accepted(&self) -> Growth {
        let mut growth = self.within_budget();
        growth.sites.extend(self.allowed.sites.clone());
        growth
    }

    /// Returns the growth of the parts that are within their budgets.
    pub fn within_budget(&self) -> Growth {
        let clean =
            self.parts.iter().filter(|(_, verdict)| matches!(verdict, GrowthVerdict::Clean(_)));
        let sites = clean.flat_map(|(_, verdict)| verdict.growth().sites.clone()).collect();
        Growth { sites, ..Growth::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::Amount;

    /// Site 0 gains 10 bytes per iteration, and site 1 gains 100.
    fn growth(parts: &[(u32, Part)], rest: u64, typed: u64) -> GrowthByGroup {
        let mut history = History::default();
        for _ in 0..2048 {
            history.record([(SiteId(0), Amount::block(10)), (SiteId(1), Amount::block(100))]);
        }
        let parts = parts.iter().map(|&(site, part)| (SiteId(site), part)).collect();
        let budget = |part| Bytes(if part == Part::Rest { rest } else { typed });
        judge(&history, &parts, budget, Schedule::for_test(16), Deadline::Ahead)
    }

    fn leaked(growth: &GrowthByGroup) -> Option<f64> {
        matches!(growth.overall(), GrowthVerdict::Leak(..))
            .then(|| growth.overall().growth().total().bytes)
    }

    #[test]
    fn allowed_growth_is_counted_and_hides_no_other() {
        let growth = growth(&[(1, Part::Allowed)], 0, 0);
        assert_eq!((leaked(&growth), growth.allowed.total().bytes), (Some(10.0), 100.0));
    }

    #[test]
    fn a_type_has_its_own_budget_and_no_share_in_the_tests() {
        let typed = [(1, Part::Type(0))];
        assert_eq!(growth(&typed, 10, 100).within_budget().total().bytes, 110.0);
        assert_eq!(leaked(&growth(&typed, 1000, 99)), Some(100.0));
        assert_eq!(leaked(&growth(&typed, 0, 1000)), Some(10.0));
        assert_eq!(leaked(&growth(&typed, 0, 0)), Some(110.0));
    }
}
