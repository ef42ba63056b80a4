//! Turns the growth rule's answer for one process into a verdict, first on its blocks and then on
//! its resources. Tests, their sections and the roles of a loop all get their verdicts here.

use super::resources;
use super::sites::{Listing, PLOT_POINTS};
use crate::judge::assessment::Assessment;
use crate::judge::growth::{Evidence, Growth, GrowthVerdict};
use crate::judge::parts::{self, GrowthByGroup};
use crate::model::finding::{Breach, Finding, Problem, Share};
use crate::model::measurement::{Deadline, IterationCost};
use crate::model::note::Note;
use crate::model::reason::{Acceptance, Help, Limit, Reason};
use crate::model::units::{Figure, Iteration};
use crate::model::verdict::{Cause, Verdict};

/// How many iterations a check has had.
#[derive(Clone, Copy)]
pub struct Effort {
    /// Those that its verdict on growth rests on.
    pub judged: Iteration,
    /// Those and the ones that were sampled afterwards.
    pub iterations: Iteration,
}

impl Effort {
    fn limit(self, listing: &Listing) -> Limit {
        let after = self.judged;
        match listing
            .process
            .checkpoint
            .as_ref()
            .map(|checkpoint| (checkpoint.deadline, checkpoint.cost))
        {
            Some((Deadline::OutOfTime(time), IterationCost::Test { .. })) => {
                Limit::Time { time, after }
            }
            Some((Deadline::OutOfTime(time), IterationCost::Loop)) => {
                Limit::ExtraTime { time, after }
            }
            Some((_, IterationCost::Watch(time))) => Limit::Watch(time),
            _ => Limit::Iterations(self.iterations),
        }
    }
}

/// Applies the growth rule to the process as it was when it stopped, if it was repeated.
pub fn growth(listing: &mut Listing) -> Option<GrowthByGroup> {
    let (checkpoint, budgets) = (listing.process.checkpoint.as_ref()?, &listing.process.budgets);
    let observed = &checkpoint.observed;
    let schedule = parts::schedule(listing.policy, observed, budgets, checkpoint.cost);
    Some(parts::judge_process(
        &mut listing.classifier,
        observed,
        budgets,
        schedule,
        checkpoint.deadline,
    ))
}

/// Returns what it would mean if the parts that decide the verdict on blocks were leaks. Their
/// sites must have been listed.
pub fn growth_findings(listing: &Listing, growth: &GrowthByGroup) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (part, verdict) in growth.worst_parts() {
        let bytes = verdict.growth().total().bytes;
        let budget = listing.policy.growth_budget(&listing.process.budgets, part.type_entry());
        let type_name =
            part.type_entry().map(|index| listing.policy.rules.types[index].name.clone());
        let breach = budget.map(|budget| Breach::of(Figure::Growth, bytes, budget));
        let rates = verdict.growth().sites.iter();
        let mut sites: Vec<Share> =
            rates.filter_map(|(&site, rate)| listing.share(site, rate.bytes)).collect();
        sites.sort_by_key(|share| share.site);
        findings
            .push(Finding { sites, ..Finding::new(Problem::Growth { type_name, bytes, breach }) });
    }
    findings
}

/// Gives the verdict on blocks to a process that has passed so far.
pub fn judge_blocks(
    assessment: &mut Assessment,
    listing: &Listing,
    growth: &GrowthByGroup,
    effort: Effort,
) {
    let (limit, least) = (effort.limit(listing), listing.policy.settings.min_iterations);
    match growth.overall() {
        // The verdict on blocks is left open only where another leak has ended the check.
        GrowthVerdict::Clean(_) | GrowthVerdict::Open(_) => {
            assessment.set_reason(reason_to_pass(listing, growth));
            if listing.process.budgets.contains_key(&Figure::Live)
                && !growth.accepted().sites.is_empty()
            {
                assessment.note(Note::LiveLeavesOutGrowth);
            }
        }
        GrowthVerdict::Leak(_, evidence) => {
            assessment.add_leaks(growth_findings(listing, growth));
            if is_exhausted(listing) {
                assessment.note(Note::StoppedForGain {
                    iterations: effort.judged,
                    most_bytes: listing.policy.most_gained(),
                });
            } else if evidence == Evidence::UntilTheEnd {
                assessment.set_help(Help::CacheMayFillLater(limit));
            }
        }
        GrowthVerdict::Undecided(gain, cause) if gain.sites.is_empty() && effort.judged < least => {
            let reason = Reason::TooFewIterations { least, limit };
            assessment.add_doubt(cause, reason, Some(Help::Raise(limit)));
        }
        GrowthVerdict::Undecided(gain, cause) => {
            let reason = match cause {
                Cause::StillGrowing => {
                    Reason::StillGrowing { resource: None, rate: gain.total().bytes, limit }
                }
                _ => Reason::NotAtRest { resource: None, limit },
            };
            assessment.add_doubt(cause, reason, Some(Help::LeakOrCache(limit)));
        }
    }
}

fn is_exhausted(listing: &Listing) -> bool {
    listing
        .process
        .checkpoint
        .as_ref()
        .is_some_and(|checkpoint| checkpoint.deadline == Deadline::Exhausted)
}

fn reason_to_pass(listing: &Listing, growth: &GrowthByGroup) -> Reason {
    let is_within_budget = !growth.within_budget().sites.is_empty();
    let is_allowed = !growth.allowed.sites.is_empty();
    let why = match (is_within_budget, is_allowed) {
        (false, false) => return Reason::NoGrowth,
        (false, true) => Acceptance::Allowed,
        (true, true) => Acceptance::AllowedOrWithinBudgets,
        (true, false) => match listing.process.budgets.get(&Figure::Growth) {
            Some(budget) if growth.parts.len() == 1 => Acceptance::WithinBudget(budget.limit),
            _ => Acceptance::WithinBudgets,
        },
    };
    Reason::AcceptedGrowth { bytes: growth.accepted().total().bytes, why }
}

/// Lists the process's resources, and adds the verdict on them to that on its blocks.
pub fn judge_resources(
    assessment: &mut Assessment,
    listing: &mut Listing,
    growth: &GrowthByGroup,
    effort: Effort,
) {
    let findings = resources::list(listing, growth);
    if assessment.is(Verdict::Error) {
        return;
    }
    let limit = effort.limit(listing);
    // A test that has failed an iteration was not ended by a limit.
    let is_ended_by_limit = !assessment.is(Verdict::Fail) && assessment.details.output.is_none();
    let mut may_be_pool = false;
    for (kind, own) in &growth.resources {
        match own.overall() {
            GrowthVerdict::Leak(_, Evidence::UntilTheEnd) => may_be_pool = true,
            GrowthVerdict::Undecided(gain, cause) if assessment.is(Verdict::Pass) => {
                let resource = Some(kind.clone());
                let reason = match cause {
                    Cause::StillGrowing => {
                        Reason::StillGrowing { resource, rate: gain.total().bytes, limit }
                    }
                    _ => Reason::NotAtRest { resource, limit },
                };
                assessment.add_doubt(cause, reason, Some(Help::LeakOrPool(limit)));
            }
            _ => {}
        }
    }
    if may_be_pool && is_ended_by_limit && !is_exhausted(listing) {
        assessment.note(Note::PoolMayFillLater(limit));
    }
    assessment.add_leaks(findings);
}

/// Adds the verdict on the growth of a role in a loop, or of a test's child, to that of its check.
/// Returns the growth that is established.
pub fn judge_part(
    whole: &mut Assessment,
    listing: &mut Listing,
    mut growth: GrowthByGroup,
    effort: Effort,
) -> Growth {
    let measured = listing.process;
    let role = &measured.name;
    // Another part's leak can end the check while the verdict on this one is open.
    let is_open = growth.is_open();
    if is_open {
        growth.parts.clear();
        whole.note(Note::NoVerdictYet { role: role.clone() });
    }
    if let Some(failure) = &measured.unscanned {
        whole.note(Note::Unscanned { role: Some(role.clone()), failure: failure.clone() });
    }
    listing.list_growth(&growth);
    if is_open {
        listing.report.growth = None;
    }
    let history = &measured.observed.history;
    listing.report.series = history.total.outline(history.iterations, PLOT_POINTS);

    let mut part = Assessment::pass(role, whole.details.kind, Reason::NoGrowth);
    judge_blocks(&mut part, listing, &growth, effort);
    judge_resources(&mut part, listing, &growth, effort);
    part.details.notes.extend(resources::outliving_note(listing));
    whole.absorb(part, !growth.accepted().sites.is_empty());
    growth.established()
}
