//! Judges a loop: each of its roles apart, and then all of them together.

use super::process::{self, Effort};
use super::sites::Listing;
use super::{budgets, causes, idle, resident, resources, warnings};
use crate::judge::assessment::Assessment;
use crate::judge::growth::{Schedule, Turnover};
use crate::judge::parts::GrowthByGroup;
use crate::judge::policy::Policy;
use crate::model::finding::{Finding, Scope};
use crate::model::measurement::{LoopMeasurement, RoleMeasurement, Watched};
use crate::model::note::Note;
use crate::model::reason::Reason;
use crate::model::stacks::Stacks;
use crate::model::verdict::{Cause, Kind, Verdict};

pub fn assess(
    name: &str,
    measured: &LoopMeasurement,
    notes: &[Note],
    policy: &Policy,
    stacks: &dyn Stacks,
) -> Assessment {
    let kind = if measured.watched.is_some() { Kind::Watch } else { Kind::Loop };
    let mut whole = Assessment::pass(name, kind, Reason::NoProcessGrows);
    whole.details.iterations_per_hour = measured.watched.as_ref().map(Watched::iterations_per_hour);
    whole.details.iterations = Some(measured.iterations);
    let mut roles = Vec::new();
    for role in &measured.roles {
        let mut listing = Listing::new(&role.process, roles.len(), policy, stacks);
        if is_worth_showing(role) {
            let growth = process::growth(&mut listing).unwrap_or_default();
            roles.push((listing, growth));
        } else {
            whole.used.add(&listing.finish().1);
        }
    }
    let has_log = roles.iter().any(|(_, growth)| growth.has_growing_resource());
    let effort = Effort { judged: measured.judged, iterations: measured.iterations };
    let mut over_budget = Vec::new();
    for (mut listing, growth) in roles {
        over_budget.extend(judge_role(&mut whole, &mut listing, growth, effort));
        over_budget.extend(judge_resident(&mut whole, &mut listing));
        if has_log {
            resources::add_to_log(&listing, &listing.process.name, &mut whole.details);
        }
        let (report, used) = listing.finish();
        whole.details.processes.push(report);
        whole.used.add(&used);
    }
    resources::order_log(&mut whole.details.log);
    causes::link(&mut whole);
    // The figures of a leak are no baseline.
    if whole.is(Verdict::Fail) {
        whole.figures = None;
    }
    for finding in over_budget {
        whole.add_finding(finding);
    }
    judge_turnover(&mut whole, measured);
    let least = Schedule::for_watch(measured.iterations).last_resort;
    if kind == Kind::Watch && whole.is(Verdict::Inconclusive) && measured.iterations < least {
        whole.note(Note::FewSamples { least });
    }
    if let Some(error) = measured.watched.as_ref().and_then(|watched| watched.error.clone()) {
        whole.add_error(error, Note::Error);
    }
    whole.details.notes.extend_from_slice(notes);
    if let Some((budgets, processes)) = &measured.idle {
        for finding in idle::findings(processes, budgets) {
            whole.add_finding(finding);
        }
        whole.details.idle.clone_from(processes);
    }
    whole
}

/// Says if blocks were taken for replacements of older ones, and doubts that where the process grows.
fn judge_turnover(whole: &mut Assessment, measured: &LoopMeasurement) {
    for RoleMeasurement { process, .. } in &measured.roles {
        let history = &process.observed.history;
        let turnover = Turnover::of(history);
        if whole.is(Verdict::Pass) && turnover.is_outweighed(history, &process.resident.totals) {
            whole.add_doubt(Cause::StillGrowing, Reason::OutweighsOlderBlocks, None);
        }
        if turnover.is_under_way() {
            whole.note(Note::Turnover);
        }
    }
}

/// Returns the findings on a role's resident memory.
fn judge_resident(whole: &mut Assessment, listing: &mut Listing) -> Vec<Finding> {
    let scope = Some(Scope::Part(listing.process.name.clone()));
    let findings = resident::findings(listing).unwrap_or_else(|error| {
        whole.add_error(error, Note::Error);
        Vec::new()
    });
    findings.into_iter().map(|finding| Finding { scope: scope.clone(), ..finding }).collect()
}

/// A shell that only waits for the real program says nothing.
fn is_worth_showing(role: &RoleMeasurement) -> bool {
    let observed = &role.process.observed;
    let mut histories = observed.resources.values().chain([&observed.history]);
    !role.is_wrapper || histories.any(|history| !history.changed_sites().is_empty())
}

/// Adds the verdict on a role's growth to the loop's. Returns the findings of its other budgets,
/// which come after the leaks of all roles.
fn judge_role(
    whole: &mut Assessment,
    listing: &mut Listing,
    growth: GrowthByGroup,
    effort: Effort,
) -> Vec<Finding> {
    let measured = listing.process;
    let role = &measured.name;
    let established = process::judge_part(whole, listing, growth, effort);
    for finding in warnings::slack_at_end(listing) {
        whole.add_finding(Finding { scope: Some(Scope::Part(role.clone())), ..finding });
    }
    let samples = budgets::samples_with_growth(listing, &established);
    if samples.is_empty() {
        return Vec::new();
    }
    let mut findings = budgets::findings(listing, &samples);
    for finding in &mut findings {
        finding.scope = Some(Scope::Part(role.clone()));
    }
    if listing.policy.has_baseline {
        let own = budgets::baseline_figures(listing, &samples);
        whole.figures = Some(whole.figures.take().unwrap_or_default().join(own));
    }
    findings
}
