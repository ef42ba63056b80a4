//! Answers the question that `drive` asks between iterations: should the check go on?
//!
//! Nothing here is a verdict. Once a check has stopped, `judge::check` applies the same growth rule
//! to the observations at that moment.

use std::collections::BTreeSet;
use std::time::Duration;

use super::check::idle_excesses;
use super::classifier::Classifier;
use super::growth::{self, Evidence, GrowthVerdict, Schedule};
use super::known_leaks::{ProvedLeak, Signature, SuspectedLeak};
use super::parts::{self, GrowthByGroup};
use crate::model::budget::Budgets;
use crate::model::history::History;
use crate::model::idle::Idle;
use crate::model::loop_spec::IdleBudgets;
use crate::model::measurement::{Deadline, IterationCost, Observations, ProcessMeasurement};
use crate::model::sample::{Group, Sample};
use crate::model::stacks::Stacks;
use crate::model::units::{Iteration, SiteId};

pub use super::growth::is_checkpoint;
pub use super::known_leaks::KnownLeaks;
pub use super::policy::Policy;

/// The most warm iterations whose figures are taken.
pub const MOST_SAMPLES: usize = 16;

/// So many samples are enough for a slow test, if they agree.
const FEWEST_SAMPLES: usize = 3;

/// Whether processes that have gained `bytes` must be stopped before they take the machine down.
pub fn has_gained_too_much(iterations: Iteration, bytes: i64) -> bool {
    iterations >= 4 && bytes > growth::MOST_GAINED
}

/// Tells whether a test can have more iterations, when it has `spent` so long on its repeats.
pub fn deadline_of_test(
    policy: &Policy,
    budgets: &Budgets,
    history: &History,
    spent: Duration,
) -> Deadline {
    let kept_for_sample = Iteration::from(policy.needs_samples(budgets));
    // Only a test that is growing is held to `time`. One that stands still is about to pass.
    let is_about_to_pass = history.iterations <= 4 && !history.total.has_changed();
    if has_gained_too_much(history.iterations, history.gained()) {
        Deadline::Exhausted
    } else if history.iterations + kept_for_sample >= policy.settings.max_iterations
        || (spent >= policy.settings.time && !is_about_to_pass)
    {
        Deadline::Reached
    } else {
        Deadline::Ahead
    }
}

/// Tells the same of a loop, whose processes have gained so many bytes in all.
pub fn deadline_of_loop(
    policy: &Policy,
    iterations: Iteration,
    gained: i64,
    spent: Duration,
) -> Deadline {
    if has_gained_too_much(iterations, gained) {
        Deadline::Exhausted
    } else if iterations >= policy.settings.max_iterations || spent >= policy.settings.time {
        Deadline::Reached
    } else {
        Deadline::Ahead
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
        let schedule = parts::schedule(self.0.policy, &observed.history, cost);
        let growth = parts::judge_process(&mut self.0, observed, budgets, schedule, deadline);
        Outlook { growth, schedule, deadline, cost }
    }
}

/// What the iterations so far say about a process, as far as that bears on what to measure next.
pub struct Outlook {
    growth: GrowthByGroup,
    schedule: Schedule,
    pub deadline: Deadline,
    pub cost: IterationCost,
}

/// Whether a check with these processes needs more iterations.
pub fn goes_on(outlooks: &[Outlook]) -> bool {
    let is_thorough = outlooks.iter().all(|outlook| match outlook.cost {
        IterationCost::Test { .. } => outlook.schedule.is_thorough,
        IterationCost::Loop => true,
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

    /// Whether some blocks grow, so that a scan would have something to explain.
    pub fn has_growing_blocks(&self) -> bool {
        !self.growth.growing().sites.is_empty()
    }

    pub fn has_leaking_blocks(&self) -> bool {
        self.growth.overall().is_leak()
    }

    pub fn has_growing_resource(&self) -> bool {
        self.growth.has_growing_resource()
    }

    /// Returns each site that would fail the check, with the history that it is in.
    pub fn leaking_sites<'o>(&self, observed: &'o Observations) -> Vec<(SiteId, &'o History)> {
        let resources =
            self.growth.resources.iter().map(|(kind, own)| (own, &observed.resources[kind]));
        let mut sites = Vec::new();
        for (growth, history) in resources.chain([(&self.growth, &observed.history)]) {
            if let GrowthVerdict::Leak(growth, _) = growth.overall() {
                sites.extend(growth.sites.into_keys().map(|site| (site, history)));
            }
        }
        sites
    }

    /// Returns the growth of a test that could stop now if another check has shown it to be a leak.
    pub fn suspected_leak(
        &self,
        policy: &Policy,
        stacks: &dyn Stacks,
        test: &str,
    ) -> Option<SuspectedLeak> {
        let (GrowthVerdict::Open(growth), IterationCost::Test { fastest }) =
            (self.growth.overall(), self.cost)
        else {
            return None;
        };
        if !growth.awaits_proof || self.has_growing_resource() {
            return None;
        }
        // A test that can afford a conclusive run does not rest on another's doubtful one.
        let can_prove = fastest.saturating_mul(self.schedule.proof) < policy.settings.time;
        Some(SuspectedLeak {
            signatures: Signature::of_growth(&growth, stacks, test),
            needs: if can_prove { Evidence::Conclusive } else { Evidence::UntilTheEnd },
        })
    }

    /// Returns the leak that a test has shown, if it can spare other tests a long run.
    pub fn proved_leak(&self, stacks: &dyn Stacks, test: &str) -> Option<ProvedLeak> {
        match self.growth.overall() {
            GrowthVerdict::Leak(growth, evidence) if evidence != Evidence::Lost => {
                Some(ProvedLeak {
                    signatures: Signature::of_growth(&growth, stacks, test),
                    evidence,
                })
            }
            _ => None,
        }
    }
}
