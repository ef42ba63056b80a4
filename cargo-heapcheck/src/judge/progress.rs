//! Answers the question that `drive` asks between iterations: should the check go on?
//!
//! Nothing here is a verdict. Once a check has stopped, `judge::check` applies the same growth rule
//! to the observations at that moment.

use std::collections::BTreeSet;
use std::time::Duration;

use super::check::idle_excesses;
use super::classifier::Classifier;
use super::growth::{self, GrowthVerdict, Schedule};
use super::parts::{self, GrowthByGroup};
use crate::model::budget::Budgets;
use crate::model::history::History;
use crate::model::idle::Idle;
use crate::model::loop_spec::IdleBudgets;
use crate::model::measurement::{Deadline, IterationCost, Observations, ProcessMeasurement};
use crate::model::sample::{Group, Sample};
use crate::model::series::Series;
use crate::model::stacks::Stacks;
use crate::model::units::{Amount, Iteration, SiteId};

pub use super::growth::is_checkpoint;
pub use super::holders::of_heaviest as holders_of_heaviest;
pub use super::policy::Policy;
pub use super::suspects::{
    is_asked_for, is_one_call, is_part_of_teardown, is_under_test, is_within_c_library, lasts,
    spawns_under_test,
};

/// The most warm iterations whose figures are taken.
pub const MOST_SAMPLES: usize = 16;

/// So many samples are enough for a slow test, if they agree.
const FEWEST_SAMPLES: usize = 3;

/// The default `time` stretches to this for a check that grows steadily.
const LONGEST_TIME: Duration = Duration::from_secs(300);

/// The least work of a first iteration that a repeat can be said to skip.
const LEAST_SKIPPED: Amount = Amount { bytes: 64 << 10, blocks: 64 };

/// How far a check has come.
pub struct Spent {
    pub iterations: Iteration,
    /// The time that counts against its `time`.
    pub time: Duration,
    /// The bytes that its processes have gained.
    pub gained: i64,
    /// The iterations that a verdict is likely to need, according to [`Outlook::worth_running_to`].
    pub worth_running_to: Option<Iteration>,
}

impl Spent {
    /// Whether the check must be stopped before it takes the machine down.
    pub fn has_gained_too_much(&self, policy: &Policy) -> bool {
        self.iterations >= 4 && self.gained > policy.most_gained()
    }

    /// Tells whether a loop can have more iterations.
    pub fn deadline(&self, policy: &Policy) -> Deadline {
        let settings = policy.settings;
        if self.has_gained_too_much(policy) {
            Deadline::Exhausted
        } else if self.iterations >= settings.max_iterations {
            Deadline::Reached
        } else if self.time < settings.time
            || (settings.time_can_stretch && self.is_worth_more_time())
        {
            Deadline::Ahead
        } else if settings.time_can_stretch {
            Deadline::OutOfTime(Duration::from_secs(self.time.as_secs()))
        } else {
            Deadline::OutOfTime(settings.time)
        }
    }

    /// Tells the same of a test.
    pub fn deadline_of_test(
        &self,
        policy: &Policy,
        budgets: &Budgets,
        history: &History,
    ) -> Deadline {
        let kept_for_sample = Iteration::from(policy.needs_samples(budgets));
        // Only a test that is growing is held to `time`. One that stands still is about to pass.
        let is_about_to_pass = history.iterations <= 4 && !history.total.has_changed();
        match self.deadline(policy) {
            Deadline::Exhausted => Deadline::Exhausted,
            _ if self.iterations + kept_for_sample >= policy.settings.max_iterations => {
                Deadline::Reached
            }
            Deadline::OutOfTime(_) if is_about_to_pass => Deadline::Ahead,
            deadline => deadline,
        }
    }

    /// Whether the iterations that a verdict needs would fit into the longest time.
    fn is_worth_more_time(&self) -> bool {
        let each = self.time / self.iterations.max(1);
        self.worth_running_to.is_some_and(|needed| {
            each.saturating_mul(needed.max(self.iterations + 1)) <= LONGEST_TIME
        })
    }
}

/// Whether a test's second iteration has allocated so much less than its first that it is worth
/// finding out why. Both amounts include the harness's.
pub fn may_have_done_less(first: Amount, second: Amount) -> bool {
    is_work(first - second)
}

fn is_work(amount: Amount) -> bool {
    amount.bytes >= LEAST_SKIPPED.bytes || amount.blocks >= LEAST_SKIPPED.blocks
}

/// What a test has allocated itself in its first two iterations.
#[derive(Default)]
pub struct Work {
    /// What the first has left reachable. One-time initialisers are left out.
    pub kept: Amount,
    /// What the first has freed again, or lost. One-time initialisers are left out.
    pub dropped: Amount,
    /// All that the second has allocated.
    pub repeated: Amount,
}

impl Work {
    /// Whether the repeat has skipped the test's body. A first iteration that keeps anything may
    /// have filled a cache, and is then a warm-up, however much more it does.
    pub fn is_skipped(&self) -> bool {
        let Self { kept, dropped, repeated } = self;
        is_work(*dropped) && kept.blocks == 0 && repeated.weight() < dropped.weight() / 100
    }
}

/// Whether a test has enough samples, when it has `spent` so long on taking them.
pub fn has_enough_samples(
    policy: &Policy,
    samples: &[Sample],
    outlook: &Outlook,
    spent: Duration,
) -> bool {
    // What a growing site holds differs from one sample to the next, and is not held against it.
    let growing = BTreeSet::from_iter(outlook.growth.established().sites.into_keys());
    let agree = || samples.iter().all(|sample| sample.agrees_with(&samples[0], &growing));
    samples.len() >= MOST_SAMPLES
        || if samples.len() >= FEWEST_SAMPLES && agree() {
            spent >= growth::AFFORDABLE
        } else {
            spent >= policy.settings.time
        }
}

/// Returns the sites whose stacks the judge needs for a process of a run, some of them several times.
pub fn sites_to_name(process: &ProcessMeasurement) -> impl Iterator<Item = SiteId> {
    let over_budget = process.samples.iter().flat_map(|sample| {
        process.budgets.iter().filter_map(|(&figure, budget)| {
            sample.weight(&Group::Whole, figure).filter(|weight| weight.total > budget.limit as f64)
        })
    });
    let shares = over_budget.flat_map(|weight| &weight.shares).map(|(site, _)| site);
    process.observed.history.sites.keys().chain(&process.allocating_sites).chain(shares).copied()
}

/// Returns the last iteration before a program that has ended by itself began to drop what it held.
pub fn before_teardown<'s>(totals: impl Iterator<Item = &'s Series>, last: Iteration) -> Iteration {
    let total = totals.fold(Series::default(), |sum, own| sum.with(own));
    let late = last / 2 + 1..=last;
    let highest = late.clone().map(|at| total.at(at).bytes).max().unwrap_or(0);
    late.rev().find(|&at| total.at(at).bytes >= highest - highest / 10).unwrap_or(last).max(2)
}

/// Whether a process breaks an idle budget, so that it is worth finding out why.
pub fn needs_diagnosis(idle: &Idle, budgets: &IdleBudgets) -> bool {
    !idle_excesses(idle, budgets).is_empty()
}

/// Follows the iterations of one process.
pub struct Progress<'a>(Classifier<'a>);

impl<'a> Progress<'a> {
    /// `role` is the name that the process's lines in a baseline begin with.
    pub fn new(policy: &'a Policy<'a>, stacks: &'a dyn Stacks, role: Option<String>) -> Self {
        Self(Classifier::new(policy, stacks, role))
    }

    /// Returns the groups whose figures a site counts towards.
    pub fn groups(&mut self, observed: &Observations, site: SiteId) -> Vec<Group> {
        self.0.groups(observed, site)
    }

    pub fn outlook(
        &mut self,
        observed: &Observations,
        budgets: &Budgets,
        deadline: Deadline,
        cost: IterationCost,
    ) -> Outlook {
        let schedule = parts::schedule(self.0.policy, observed, budgets, cost);
        let growth = parts::judge_process(&mut self.0, observed, budgets, schedule, deadline);
        Outlook { growth, schedule, iterations: observed.history.iterations, deadline, cost }
    }
}

/// What the iterations so far say about a process, as far as that bears on what to measure next.
pub struct Outlook {
    growth: GrowthByGroup,
    schedule: Schedule,
    iterations: Iteration,
    pub deadline: Deadline,
    pub cost: IterationCost,
}

/// Whether a check with these processes needs more iterations.
pub fn goes_on(outlooks: &[Outlook]) -> bool {
    let is_thorough = outlooks.iter().all(|outlook| match outlook.cost {
        IterationCost::Test { .. } => outlook.schedule.is_thorough,
        IterationCost::Loop | IterationCost::Watch(_) => true,
    });
    let processes = Vec::from_iter(outlooks.iter().map(|outlook| &outlook.growth));
    GrowthByGroup::any_is_open(&processes)
        || (is_thorough && GrowthByGroup::any_leak_awaits_its_cause(&processes))
}

impl Outlook {
    /// Whether a check with only this process needs more iterations.
    pub fn goes_on(&self) -> bool {
        goes_on(std::slice::from_ref(self))
    }

    /// Whether the process has had the iterations in which one that stands still would pass.
    pub fn could_have_passed(&self) -> bool {
        self.iterations >= self.schedule.still
    }

    /// Whether the verdict may rest on the ages of the next iterations' blocks. That of a slow test can
    /// rest on its first repeat alone, before anything has been seen to change.
    pub fn needs_ages(&self, history: &History) -> bool {
        let is_slow = self.schedule.still <= 2;
        (is_slow && !history.sites.is_empty()) || !history.changed_sites().is_empty()
    }

    /// Whether some blocks grow, so that a scan would have something to explain.
    pub fn has_growing_blocks(&self) -> bool {
        !self.growth.growing().sites.is_empty()
    }

    /// Whether blocks grow that nothing accepts, so that their holders will be shown.
    pub fn has_suspect_blocks(&self) -> bool {
        !matches!(self.growth.overall(), GrowthVerdict::Clean(_))
    }

    pub fn has_leaking_blocks(&self) -> bool {
        self.growth.overall().is_leak()
    }

    pub fn has_growing_resource(&self) -> bool {
        self.growth.has_growing_resource()
    }

    /// Returns each site that keeps the check from passing, with its history.
    pub fn suspect_sites<'o>(&self, observed: &'o Observations) -> Vec<(SiteId, &'o History)> {
        let resources =
            self.growth.resources.iter().map(|(kind, own)| (own, &observed.resources[kind]));
        let mut sites = Vec::new();
        for (growth, history) in resources.chain([(&self.growth, &observed.history)]) {
            if let GrowthVerdict::Leak(growth, _)
            | GrowthVerdict::Undecided(growth, _)
            | GrowthVerdict::Open(growth) = growth.overall()
            {
                sites.extend(growth.sites.into_keys().map(|site| (site, history)));
            }
        }
        sites
    }

    /// Whether blocks or resources grow steadily, or a container fills.
    pub fn is_steady(&self) -> bool {
        let mut verdicts = self.growth.blocks_and_resources().map(GrowthByGroup::overall);
        verdicts.any(|verdict| verdict.growth().is_steady || verdict.growth().is_filling)
    }

    /// Returns the iterations that a verdict is likely to need, if it is clear what more of them are
    /// for: to prove steady growth, or to reach `min-iterations`.
    pub fn worth_running_to(&self) -> Option<Iteration> {
        if self.is_steady() {
            Some(self.schedule.proof)
        } else {
            (self.iterations < self.schedule.least).then_some(self.schedule.least)
        }
    }
}

#[cfg(test)]
mod tests;
