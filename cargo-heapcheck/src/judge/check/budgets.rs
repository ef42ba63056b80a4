//! Holds the samples of one process to its budgets, and prepares them for its baseline.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::sites::Listing;
use crate::judge::baseline::{BaselineFigures, Example, Figures, Profile};
use crate::judge::growth::Growth;
use crate::model::baseline::LineName;
use crate::model::finding::{Breach, Finding, Problem};
use crate::model::sample::{Group, Sample};
use crate::model::stack::Frame;
use crate::model::units::{Figure, SiteId};

/// Returns the process's samples with the rates of the sites that grow.
///
/// What those sites hold depends on how long the check has run, so their `live` becomes that after
/// the second iteration.
pub fn samples_with_growth(listing: &mut Listing, growing: &Growth) -> Vec<Sample> {
    let observed = &listing.process.observed;
    let mut samples = listing.process.samples.clone();
    if samples.is_empty() || growing.sites.is_empty() {
        return samples;
    }
    let mut sites = Vec::from_iter(growing.sites.keys().copied());
    let lines = Vec::from_iter(sites.iter().map(|&site| Arc::clone(&listing.classify(site).line)));
    // A container's first block comes from another call than those that replace it.
    for (&site, series) in &observed.history.sites {
        let is_emptied = series.last().blocks == 0 && series.at(2).blocks > 0;
        if is_emptied
            && !growing.sites.contains_key(&site)
            && lines.contains(&listing.classify(site).line)
        {
            sites.push(site);
        }
    }
    for sample in &mut samples {
        sample.leave_out_of_live(&sites);
        for &site in &sites {
            let groups = listing.classifier.groups(observed, site);
            let early = observed.history.sites.get(&site).map_or(0, |series| series.at(2).bytes);
            let rate = growing.sites.get(&site).map_or(0.0, |rate| rate.bytes);
            sample.add(&groups, Figure::Live, site, early as f64);
            sample.add(&groups, Figure::Growth, site, rate);
        }
    }
    samples
}

/// Enters the figures into the report, and returns a finding for each budget that they break in
/// any sample. Growth is left to its own rule, which takes more than one iteration.
pub fn findings(listing: &mut Listing, samples: &[Sample]) -> Vec<Finding> {
    let (policy, own_budgets) = (listing.policy, &listing.process.budgets);
    let highest =
        |figure| samples.iter().map(|sample| sample.total(&Group::Whole, figure) as u64).max();
    if policy.needs_events(own_budgets) {
        listing.report.peak = highest(Figure::Peak);
    }
    listing.report.allocated = highest(Figure::Allocated);
    listing.report.allocations = highest(Figure::Allocations);

    let types = policy.rules.types.iter().enumerate();
    let types = types.map(|(index, entry)| (Group::Type(index), &entry.budgets, Some(&entry.name)));
    let mut findings = Vec::new();
    for (group, budgets, type_name) in [(Group::Whole, own_budgets, None)].into_iter().chain(types)
    {
        for (&figure, budget) in budgets.iter().filter(|&(&figure, _)| figure != Figure::Growth) {
            let weights = samples.iter().filter_map(|sample| sample.weight(&group, figure));
            if let Some(weight) = weights.max_by(|a, b| a.total.total_cmp(&b.total))
                && weight.total > budget.limit as f64
            {
                let breach = Breach::of(figure, weight.total, budget);
                let problem = Problem::OverBudget { type_name: type_name.cloned(), breach };
                findings.push(Finding {
                    sites: listing.list_heaviest(weight),
                    ..Finding::new(problem)
                });
            }
        }
    }
    findings
}

/// Returns what the process's baseline is compared with.
pub fn baseline_figures(listing: &mut Listing, samples: &[Sample]) -> BaselineFigures {
    // A line's places are taken from the latest sample that has it.
    let mut lines: BTreeMap<&Arc<LineName>, BTreeMap<SiteId, Figures<f64>>> = BTreeMap::new();
    for sample in samples {
        let mut own: BTreeMap<&Arc<LineName>, BTreeMap<SiteId, Figures<f64>>> = BTreeMap::new();
        for ((group, figure), weight) in &sample.0 {
            let Group::Line(name) = group else { continue };
            for &(site, value) in &weight.shares {
                own.entry(name).or_default().entry(site).or_default()[*figure as usize] += value;
            }
        }
        lines.extend(own);
    }
    let examples =
        lines.into_iter().map(|(name, sites)| (Arc::clone(name), places(listing, sites)));
    let examples = examples.collect();
    BaselineFigures { profile: Profile::of(samples, listing.process.has_threads), examples }
}

/// Adds up the sites of a line by their place in the source, heaviest first.
fn places(listing: &mut Listing, sites: BTreeMap<SiteId, Figures<f64>>) -> Vec<Example> {
    let weight =
        |figures: &Figures<f64>| Reverse(figures.iter().copied().fold(0.0, f64::max) as u64);
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|(_, figures)| weight(figures));
    let mut places: BTreeMap<Option<String>, Example> = BTreeMap::new();
    for (site, figures) in sites {
        let site = listing.site(site);
        let place = places.entry(site.stack.lead().map(Frame::location));
        let place =
            place.or_insert(Example { process: listing.index, site, figures: Figures::default() });
        for (sum, figure) in place.figures.iter_mut().zip(figures) {
            *sum += figure;
        }
    }
    let mut places = Vec::from_iter(places.into_values());
    places.sort_by_key(|place| weight(&place.figures));
    places
}
