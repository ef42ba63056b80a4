//! Writes what was measured of resources into a check: figures, findings, the log, and causes.

use std::collections::{BTreeMap, BTreeSet};

use heapcheck_tracer::ledger::resources::ResourceEvent;

use super::account::PLOT_POINTS;
use super::gauge::Gauge;
use super::tallies::Source;
use crate::judge::causes;
use crate::judge::growth::GrowthVerdict;
use crate::judge::parts::GrowthByGroup;
use crate::model::error::MeasureError;
use crate::model::harness::Attribution;
use crate::model::resource_kinds::{BUILT_IN, ResourceKinds};
use crate::model::units::{Figure, Rate, count, size};
use crate::observe::resources::log::Logged;
use crate::report::schema::resources::{Event, Labelled, Outliving, Place, Resource, ResourceSite};
use crate::report::schema::{Breach, Check, Finding, FindingKind, Process, Verdict};
use crate::report::sentences::phrases::amount;

const MOST_LABELS: usize = 5;
const MOST_OUTLIVING: usize = 20;

/// Divides a site's growth among its operations. Owners that come and go are put together.
pub fn labels(gauge: &Gauge, source: &Source, growth: f64) -> Vec<Labelled> {
    let gains =
        gauge.tallies.gains.get(source).into_iter().flatten().filter(|(_, gain)| gain.bytes > 0);
    let all: i64 = gains.clone().map(|(_, gain)| gain.bytes).sum();
    let mut by_operation: BTreeMap<&Option<String>, Labelled> = BTreeMap::new();
    for (labels, gain) in
        gains.filter(|(labels, _)| labels.owner.is_some() || labels.operation.is_some())
    {
        let sum = by_operation.entry(&labels.operation).or_default();
        sum.growth += growth * gain.bytes as f64 / all as f64;
        sum.operation.clone_from(&labels.operation);
        if let Some((owner, is_gone)) = &labels.owner {
            sum.owner.get_or_insert_with(|| owner.clone());
            (sum.owners, sum.owners_gone) = (sum.owners + 1, sum.owners_gone + u64::from(*is_gone));
        }
    }
    let mut labels = Vec::from_iter(by_operation.into_values());
    labels.sort_by(|a, b| b.growth.total_cmp(&a.growth));
    labels.truncate(MOST_LABELS);
    labels
}

/// Enters a process's resources, and gives a finding for each that leaks or breaks a budget.
pub fn enter(
    gauge: &mut Gauge,
    ruling: &GrowthByGroup,
    process: &mut Process,
    index: usize,
) -> Vec<Finding> {
    let (mut findings, kinds) = (Vec::new(), &gauge.terms.rules.resources);
    let mut histories = Vec::from_iter(gauge.tallies.histories.clone());
    histories.sort_by_key(|(name, _)| {
        kinds.entries.iter().position(|entry| entry.name == *name).unwrap_or(usize::MAX)
    });
    for (name, history) in histories {
        let own = ruling.resources.get(&name).filter(|own| !own.is_open());
        let (growing, accepted) =
            own.map(|own| (own.growing(), own.within_budget())).unwrap_or_default();
        let mut sites = Vec::new();
        let (live, budgets) =
            (history.total.last().bytes, kinds.entry(&name).map(|entry| &entry.budgets));
        let exceeded = budgets
            .and_then(|it| it.get(&Figure::Live))
            .filter(|budget| live as u64 > budget.limit);
        for (&id, series) in history.sites.iter().filter(|(id, it)| {
            growing.sites.contains_key(id) || exceeded.is_some() && it.last().bytes > 0
        }) {
            let (source, growth) =
                ((Some(name.clone()), id), growing.sites.get(&id).map_or(0.0, |rate| rate.bytes));
            sites.push(ResourceSite {
                growth,
                live: series.last().bytes,
                allowed: own
                    .is_some_and(|own| own.allowed.sites.contains_key(&id))
                    .then(|| gauge.allowance(id))
                    .flatten(),
                within_budget: accepted.sites.contains_key(&id),
                series: series.outline(history.iterations, PLOT_POINTS),
                examples: gauge.tallies.examples.get(&source).cloned().unwrap_or_default(),
                labels: labels(gauge, &source, growth),
                stack: gauge.stack(id),
            });
        }
        sites.sort_by(|a, b| {
            b.growth
                .total_cmp(&a.growth)
                .then(b.live.cmp(&a.live))
                .then_with(|| a.stack.cmp(&b.stack))
        });
        let finding = |words: String, figure, measured: f64| {
            let budget = budgets.and_then(|it| it.get(&figure));
            let over = budget
                .filter(|it| it.limit > 0 || figure == Figure::Live)
                .map(|it| format!(", over its budget of {} ({})", it.limit, it.set_at));
            Finding {
                breach: budget.map(|it| Breach {
                    figure,
                    measured,
                    limit: it.limit as f64,
                    set_at: it.set_at.clone(),
                }),
                resource: Some(Place { process: index, name: name.to_string() }),
                ..Finding::new(FindingKind::Resource, words + &over.unwrap_or_default())
            }
        };
        if let Some(GrowthVerdict::Leak(growth, _)) = own.map(GrowthByGroup::overall) {
            let rate = growth.total().bytes;
            findings.push(finding(
                format!("leaks {} per iteration", amount(&name, rate)),
                Figure::Growth,
                rate,
            ));
        } else if exceeded.is_some() {
            findings.push(finding(
                format!("holds {}", amount(&name, live as f64)),
                Figure::Live,
                live as f64,
            ));
        }
        process.resources.push(Resource {
            name: name.to_string(),
            growth: own.map(|_| growing.total().bytes),
            live,
            sites,
        });
    }
    let outliving = gauge.tallies.outliving.iter().take(MOST_OUTLIVING);
    process.outliving = outliving
        .map(|((owner, kind), &count)| Outliving {
            owner: owner.clone(),
            resource: kind.to_string(),
            count,
        })
        .collect();
    findings
}

/// Adds a process's part of the latest iteration to a check's log.
pub fn add_to_log(gauge: &Gauge, name: &str, check: &mut Check) {
    let held = BTreeSet::from_iter(gauge.tallies.held.iter().map(|held| (held.pid, held.serial)));
    let is_own = |logged: &&Logged| {
        logged
            .resource
            .as_ref()
            .is_none_or(|&(.., site)| gauge.owner(site).is_none_or(Attribution::is_counted))
    };
    for logged in gauge.tallies.log.iter().filter(is_own) {
        let [owner, operation] = logged.labels.clone();
        check.log.push(Event {
            time: logged.nanoseconds,
            process: name.to_owned(),
            event: ["acquire", "release", "owner-comes", "owner-goes"][logged.event as usize]
                .to_owned(),
            resource: logged.resource.as_ref().map(|(kind, ..)| kind.to_string()),
            handle: logged.resource.as_ref().map(|&(_, handle, _)| handle),
            owner,
            operation,
            frame: logged
                .resource
                .as_ref()
                .and_then(|&(.., site)| gauge.stack(site).lead().cloned()),
            is_unreleased: logged.event == ResourceEvent::Acquire
                && held.contains(&logged.acquisition),
        });
    }
    check.notes.extend(
        gauge.tallies.is_log_cut.then(|| format!("the log has only the last events of `{name}`")),
    );
}

pub fn conclude_log(check: &mut Check) {
    check.log.sort_by_key(|event| event.time);
    let start = check.log.first().map_or(0, |event| event.time);
    check.log.iter_mut().for_each(|event| event.time -= start);
}

/// Puts a leak of handles that makes another process grow before that growth.
pub fn link_causes(check: &mut Check) {
    let leaks = |finding: &Finding| {
        let Place { process, name } =
            finding.resource.as_ref().filter(|it| !BUILT_IN[1..].contains(&&*it.name))?;
        let resource = check.processes[*process].resources.iter().find(|it| it.name == *name)?;
        Some((
            *process,
            resource.sites.iter().filter(|it| it.leaks()).map(|it| it.growth).sum::<f64>(),
        ))
    };
    let grows_with = |effect: &Finding, cause: &Finding| {
        let rates: Vec<Rate> = check.sites_of(effect).filter_map(|(site, _)| site.growth).collect();
        let (process, handles) = leaks(cause).filter(|_| effect.kind == FindingKind::Growth)?;
        let other =
            effect.sites.first().map(|share| share.process).filter(|&other| other != process)?;
        causes::is_in_step(handles, &rates)
            .then(|| (other, rates.into_iter().sum::<Rate>().bytes, handles))
    };
    let pairs = check.findings.iter().enumerate().filter_map(|(effect, finding)| {
        check
            .findings
            .iter()
            .enumerate()
            .find_map(|(cause, other)| Some((effect, cause, grows_with(finding, other)?)))
    });
    let pairs = Vec::from_iter(pairs);
    for &(effect, cause, (process, bytes, handles)) in &pairs {
        let words = format!(
            "`{}` grows by {} per iteration, {} for each",
            check.processes[process].name,
            size(bytes),
            size(bytes / handles)
        );
        check.findings[effect].caused_by = check.findings[cause].resource.clone();
        check.findings[cause].effects.push(words);
    }
    check.findings.sort_by_key(|finding| finding.effects.is_empty());
    if let Some(first) = check.findings.first().filter(|first| !first.effects.is_empty()) {
        check.reason = format!("{}, and with that {}", first.message, first.effects.join(", and "));
    }
}

pub fn outliving_note(process: &Process) -> Option<String> {
    let Outliving { owner, resource, count: number } = process.outliving.first()?;
    let others = (process.outliving.len() > 1).then(|| {
        format!("; the report has {}", count(process.outliving.len() - 1, "more such case"))
    });
    Some(format!(
        "`{owner}` has gone and left {} behind{}",
        amount(resource, *number as f64),
        others.unwrap_or_default()
    ))
}

/// A declared function that no process had was not watched, so no check has passed.
pub fn require_found(kinds: &ResourceKinds, checks: &mut [Check]) -> Option<MeasureError> {
    let unfound = kinds.unfound();
    let (_, function) =
        unfound.first().filter(|_| checks.iter().any(|check| !check.processes.is_empty()))?;
    let entry = &kinds.entries[function.declaration.kind as usize];
    let error = MeasureError::new(
        format!(
            "`{}` was never found in a shared library, so `{}` ({}) was not measured",
            function.name,
            entry.name,
            entry.place.as_deref().unwrap_or_default()
        ),
        "check its spelling with `nm -D`; if these checks need not load its library, set `optional = true`",
    );
    for check in checks
        .iter_mut()
        .filter(|check| matches!(check.verdict, Verdict::Pass | Verdict::Inconclusive))
    {
        (check.verdict, check.cause, check.reason, check.help) = (
            Verdict::Error,
            None,
            crate::report::sentences::errors::explain(&error).reason,
            Some(crate::report::sentences::errors::explain(&error).help),
        );
    }
    Some(error)
}
