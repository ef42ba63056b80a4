//! Lists the resources of one process, with a finding for each kind that leaks or breaks a budget.

use std::sync::Arc;

use super::sites::{Listing, PLOT_POINTS};
use crate::judge::growth::GrowthVerdict;
use crate::judge::parts::GrowthByGroup;
use crate::model::finding::{Breach, Finding, Problem};
use crate::model::history::History;
use crate::model::note::Note;
use crate::model::outcome::Details;
use crate::model::resource_report::{
    LoggedEvent, Outliving, ResourceRef, ResourceReport, ResourceSite,
};
use crate::model::resources::Source;
use crate::model::units::Figure;

const MOST_OUTLIVING: usize = 20;

/// The names of the ledger's events, in their order.
const EVENTS: [&str; 4] = ["acquire", "release", "owner-comes", "owner-goes"];

/// Enters every kind of resource into the report, in the order of `heapcheck.toml`.
pub fn list(listing: &mut Listing, growth: &GrowthByGroup) -> Vec<Finding> {
    let (process, kinds) = (listing.process, &listing.policy.resource_kinds().entries);
    let mut histories = Vec::from_iter(&process.observed.resources);
    histories.sort_by_key(|&(name, _)| {
        kinds.iter().position(|kind| kind.name == *name).unwrap_or(usize::MAX)
    });
    let mut findings = Vec::new();
    for (kind, history) in histories {
        let decided = growth.resources.get(kind).filter(|own| !own.is_open());
        findings.extend(list_kind(listing, kind, history, decided));
    }
    for ((owner, kind), &count) in process.resources.outliving.iter().take(MOST_OUTLIVING) {
        listing.report.outliving.push(Outliving {
            owner: owner.clone(),
            resource: kind.to_string(),
            count,
        });
    }
    findings
}

fn list_kind(
    listing: &mut Listing,
    kind: &Arc<str>,
    history: &History,
    growth: Option<&GrowthByGroup>,
) -> Option<Finding> {
    let (policy, live) = (listing.policy, history.total.last().bytes);
    let exceeded =
        policy.resource_budget(kind, Figure::Live).filter(|budget| live as u64 > budget.limit);
    let growing = growth.map(GrowthByGroup::growing).unwrap_or_default();
    let within_budget = growth.map(GrowthByGroup::within_budget).unwrap_or_default();
    let mut sites = Vec::new();
    for (&id, series) in &history.sites {
        let is_over_budget = exceeded.is_some() && series.last().bytes > 0;
        if !growing.sites.contains_key(&id) && !is_over_budget {
            continue;
        }
        let source = Source::Resources(Arc::clone(kind), id);
        let rate = growing.sites.get(&id).map_or(0.0, |rate| rate.bytes);
        let is_allowed = growth.is_some_and(|growth| growth.allowed.sites.contains_key(&id));
        sites.push(ResourceSite {
            growth: rate,
            live: series.last().bytes,
            bytes: listing.process.resources.mapped.get(&source).copied(),
            allowed: if is_allowed { listing.allowance(id) } else { None },
            within_budget: within_budget.sites.contains_key(&id),
            series: series.outline(history.iterations, PLOT_POINTS),
            examples: listing.process.resources.examples.get(&source).cloned().unwrap_or_default(),
            labels: listing.labels(&source, rate),
            stack: listing.stack(id),
        });
    }
    sites.sort_by(|a, b| {
        b.growth.total_cmp(&a.growth).then(b.live.cmp(&a.live)).then_with(|| a.stack.cmp(&b.stack))
    });
    listing.report.resources.push(ResourceReport {
        name: kind.to_string(),
        growth: growth.map(|_| growing.total().bytes),
        live,
        sites,
    });

    let resource = ResourceRef { process: listing.index, name: kind.to_string() };
    let problem = if let Some(GrowthVerdict::Leak(leak, _)) = growth.map(GrowthByGroup::overall) {
        let rate = leak.total().bytes;
        let budget = policy.resource_budget(kind, Figure::Growth);
        let breach = budget.map(|budget| Breach::of(Figure::Growth, rate, budget));
        Problem::ResourceLeak { resource, rate, breach }
    } else {
        Problem::ResourceOverBudget {
            resource,
            breach: Breach::of(Figure::Live, live as f64, exceeded?),
        }
    };
    Some(Finding::new(problem))
}

/// Returns a note on what the owners that have gone have left behind.
pub fn outliving_note(listing: &Listing) -> Option<Note> {
    let (first, others) = listing.report.outliving.split_first()?;
    Some(Note::Outliving { first: first.clone(), others: others.len() })
}

/// Adds the process's part of the latest iteration to a check's log, under `name`.
pub fn add_to_log(listing: &Listing, name: &str, details: &mut Details) {
    let resources = &listing.process.resources;
    for entry in &resources.log {
        let resource = entry.resource.as_ref();
        details.log.push(LoggedEvent {
            time: entry.nanoseconds,
            process: name.to_owned(),
            event: EVENTS[entry.event as usize].to_owned(),
            resource: resource.map(|resource| resource.kind.to_string()),
            handle: resource.map(|resource| resource.handle),
            owner: entry.owner.clone(),
            operation: entry.operation.clone(),
            frame: resource.and_then(|resource| listing.stack(resource.site).lead().cloned()),
            is_unreleased: entry.is_unreleased,
        });
    }
    if resources.is_log_cut {
        details.notes.push(Note::LogIsCut { process: name.to_owned() });
    }
}

/// Sorts the events of all processes, and counts their times from the first.
pub fn order_log(log: &mut [LoggedEvent]) {
    log.sort_by_key(|event| event.time);
    let start = log.first().map_or(0, |event| event.time);
    for event in log {
        event.time -= start;
    }
}
