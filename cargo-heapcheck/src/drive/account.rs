//! Writes one process's measurements into a check: its sites, its figures, and what breaks a budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::gauge::Gauge;
use crate::check::{Breach, Finding, FindingKind, Process, Share, Site};
use crate::judge::baseline::{LineName, Profile};
use crate::judge::budget;
use crate::judge::growth::Growth;
use crate::judge::parts::{Part, Ruling};
use crate::judge::sample::{Group, Sample, Weight};
use crate::observe::harness::{self, Owner};
use crate::quantity::{Figure, Iteration, Rate, SiteId, size};
use crate::stack::Frame;

const PLOT_POINTS: Iteration = 32;
const MOST_SHARES: usize = 10;

/// What a baseline is compared with.
#[derive(Default)]
pub struct Measured {
    pub profile: Profile,
    /// For each line, its process's index and its heaviest site.
    pub examples: BTreeMap<Arc<LineName>, (usize, Site)>,
}

impl Measured {
    pub fn join(&mut self, other: Self) {
        self.profile.join(other.profile);
        self.examples.extend(other.examples);
    }
}

pub struct Account<'g, 'a> {
    gauge: &'g mut Gauge<'a>,
    pub process: Process,
    /// The process's place in its check.
    index: usize,
    listed: BTreeMap<SiteId, usize>,
}

impl<'g, 'a> Account<'g, 'a> {
    pub fn new(gauge: &'g mut Gauge<'a>, process: Process, index: usize) -> Self {
        let history = &gauge.history;
        let live = (history.iterations > 0).then(|| history.total.last());
        Self { gauge, process: Process { live, ..process }, index, listed: BTreeMap::new() }
    }

    fn site(&mut self, site: SiteId) -> Site {
        let type_name = self.gauge.know(site).label.type_name.clone();
        Site {
            type_name: type_name.name,
            type_is_approximate: type_name.is_approximate,
            growth: None,
            allowed: None,
            within_budget: false,
            live: self
                .gauge
                .history
                .sites
                .get(&site)
                .map(|series| series.last())
                .unwrap_or_default(),
            series: Vec::new(),
            stack: self.gauge.stack(site),
        }
    }

    fn list(&mut self, sites: Vec<(SiteId, Site)>) {
        for (id, site) in sites {
            self.listed.insert(id, self.process.sites.len());
            self.process.sites.push(site);
        }
    }

    fn share(&mut self, (id, value): (SiteId, f64)) -> Share {
        if !self.listed.contains_key(&id) {
            let site = self.site(id);
            self.list(vec![(id, site)]);
        }
        Share { process: self.index, site: self.listed[&id], value }
    }

    /// The stacks that make one type through one line are added up, and the heaviest stands for all.
    fn heaviest(&mut self, weight: &Weight) -> Vec<Share> {
        let mut lines = BTreeMap::new();
        for (id, value) in weight.heaviest() {
            let line = (
                self.gauge.stack(id).lead().map(Frame::spot),
                self.gauge.know(id).label.type_name.name.clone(),
            );
            lines.entry(line).or_insert((id, 0.0)).1 += value;
        }
        let lines = Weight { total: weight.total, shares: lines.into_values().collect() };
        lines.heaviest().into_iter().take(MOST_SHARES).map(|it| self.share(it)).collect()
    }

    fn allowance(&mut self, site: SiteId) -> Option<String> {
        let known = self.gauge.know(site);
        self.gauge.terms.rules.note_allowed(&known.label);
        known.label.allowed.clone()
    }

    /// Lists every site that has a live block, heaviest first, and gives those that no `live`
    /// budget counts: the allowed ones, and std's record of threads.
    pub fn list_live(&mut self) -> Vec<SiteId> {
        let ids: Vec<SiteId> = self.gauge.history.sites.keys().copied().collect();
        let site = |id| (id, Site { allowed: self.allowance(id), ..self.site(id) });
        let mut sites: Vec<(SiteId, Site)> = ids.into_iter().map(site).collect();
        sites.sort_by(|(_, a), (_, b)| b.live.cmp(&a.live).then_with(|| a.stack.cmp(&b.stack)));
        let is_record = |site: &Site| {
            site.stack.0.iter().any(|frame| harness::is_record_of_threads(frame.name()))
        };
        let allowed = sites
            .iter()
            .filter(|(_, site)| site.allowed.is_some() || is_record(site))
            .map(|it| it.0)
            .collect();
        self.list(sites);
        allowed
    }

    /// Lists every site that grew within the first `last` iterations, fastest first.
    pub fn list_growth(&mut self, ruling: &Ruling, last: Iteration) {
        let (within_budget, growing) = (ruling.within_budget(), ruling.growing());
        let site = |(&id, &rate): (&SiteId, &Rate)| {
            let series = self.gauge.history.sites.get(&id).cloned().unwrap_or_default();
            let site = Site {
                growth: Some(rate),
                allowed: ruling
                    .allowed
                    .sites
                    .contains_key(&id)
                    .then(|| self.allowance(id))
                    .flatten(),
                within_budget: within_budget.sites.contains_key(&id),
                series: series.outline(last, PLOT_POINTS),
                ..self.site(id)
            };
            (id, site)
        };
        let mut sites: Vec<(SiteId, Site)> = growing.sites.iter().map(site).collect();
        let bytes = |site: &Site| site.growth.unwrap_or_default().bytes;
        sites.sort_by(|(_, a), (_, b)| {
            bytes(b).total_cmp(&bytes(a)).then_with(|| a.stack.cmp(&b.stack))
        });
        self.list(sites);
        self.process.growth = Some(growing.total());
    }

    pub fn plot(&mut self) {
        let history = &self.gauge.history;
        self.process.series = history.total.outline(history.iterations, PLOT_POINTS);
    }

    /// What it would mean if the parts that decide the ruling were leaks.
    pub fn growth_findings(&self, ruling: &Ruling) -> Vec<Finding> {
        ruling
            .gravest()
            .map(|(part, judgement)| self.growth_finding(*part, judgement.growth()))
            .collect()
    }

    fn growth_finding(&self, part: Part, growth: &Growth) -> Finding {
        let (terms, measured) = (self.gauge.terms, growth.total().bytes);
        let budget = terms.growth_budget(part);
        let mut message = match part {
            Part::Type(index) => format!("`{}` grows", terms.rules.types[index].name),
            _ => "grows".to_owned(),
        };
        message += &format!(" by {} per iteration", size(measured));
        if let Some(budget) = budget.filter(|budget| budget.limit > 0 || part != Part::Rest) {
            message +=
                &format!(", over its budget of {} ({})", size(budget.limit as f64), budget.set_at);
        }
        let breach = budget.map(|budget| Breach {
            figure: Figure::Growth,
            measured,
            limit: budget.limit as f64,
            set_at: budget.set_at.clone(),
        });
        let share = |(id, rate): (&SiteId, &Rate)| {
            Some(Share { process: self.index, site: *self.listed.get(id)?, value: rate.bytes })
        };
        let mut sites: Vec<Share> = growth.sites.iter().filter_map(share).collect();
        sites.sort_by_key(|share| share.site);
        Finding { breach, sites, ..Finding::new(FindingKind::Growth, message) }
    }

    /// Enters the figures, and gives a finding for each budget that they break.
    pub fn hold_to_budgets(&mut self, samples: &[Sample]) -> Vec<Finding> {
        let terms = self.gauge.terms;
        let most = |figure| samples.iter().map(|it| it.total(&Group::Whole, figure) as u64).max();
        self.process.peak = most(Figure::Peak).filter(|_| terms.need_events());
        self.process.allocated = most(Figure::Allocated);
        self.process.allocations = most(Figure::Allocations);
        let types = terms.rules.types.iter().enumerate();
        let types = types
            .map(|(index, it)| (Group::Type(index), &it.budgets, format!(" for `{}`", it.name)));
        let mut findings = Vec::new();
        for (group, budgets, subject) in
            [(Group::Whole, terms.budgets, String::new())].into_iter().chain(types)
        {
            for budget::Breach { figure, budget, weight } in
                budget::breaches(&group, budgets, samples)
            {
                let (measured, limit) = (weight.total, budget.limit as f64);
                let [shown, allowed] = figure.show_apart([measured, limit]);
                let set_at = budget.set_at.clone();
                let message = format!(
                    "`{figure}`{subject} is {shown}, over its budget of {allowed} ({set_at})"
                );
                findings.push(Finding {
                    breach: Some(Breach { figure, measured, limit, set_at }),
                    sites: self.heaviest(weight),
                    ..Finding::new(FindingKind::Budget, message)
                });
            }
        }
        findings
    }

    pub fn measured(&mut self, samples: &[Sample]) -> Measured {
        let mut heaviest: BTreeMap<&Arc<LineName>, (SiteId, f64)> = BTreeMap::new();
        for ((group, _), weight) in samples.iter().flat_map(|sample| &sample.0) {
            if let (Group::Line(name), Some(&share)) = (group, weight.heaviest().first()) {
                let most = heaviest.entry(name).or_insert(share);
                *most = if share.1 > most.1 { share } else { *most };
            }
        }
        // A server and its clients are scheduled as threads are.
        let has_threads = self.gauge.terms.harness.is_none() || self.gauge.has_met(Owner::Threads);
        let profile = Profile::of(samples, has_threads);
        let example = |(name, (id, _))| (Arc::clone(name), (self.index, self.site(id)));
        Measured { profile, examples: heaviest.into_iter().map(example).collect() }
    }
}
