//! Writes one process's measurements into a check: its sites, its figures, and what breaks a budget.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::gauge::Gauge;
use super::{holders, resources};
use crate::judge::baseline::{LineName, Profile};
use crate::judge::growth::Growth;
use crate::judge::parts::{GrowthByGroup, Part};
use crate::model::budget;
use crate::model::harness::Attribution;
use crate::model::reach::{Loss, Reach};
use crate::model::sample::{Group, Sample, Weight};
use crate::model::stack::Frame;
use crate::model::units::{Amount, Figure, Iteration, Rate, SiteId, size};
use crate::report::schema::{Breach, Finding, FindingKind, Process, Share, Site};

pub const PLOT_POINTS: Iteration = 32;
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
        let series = self.gauge.history.sites.get(&site);
        Site {
            type_name: type_name.name,
            type_is_approximate: type_name.is_approximate,
            live: series.map(|series| series.last()).unwrap_or_default(),
            stack: self.gauge.stack(site),
            ..Site::default()
        }
    }

    /// With what the latest scan says of it.
    fn scanned_site(&mut self, id: SiteId, reachable: Option<bool>) -> Site {
        let mut site = Site { reachable, ..self.site(id) };
        if let Some(reach) = self.gauge.reach.clone().filter(|_| reachable == Some(true)) {
            holders::enter_paths(
                self.gauge,
                reach.paths.get(&id).map_or(&[], Vec::as_slice),
                &mut site,
            );
        }
        site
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
                self.gauge.stack(id).lead().map(Frame::location),
                self.gauge.know(id).label.type_name.name.clone(),
            );
            lines.entry(line).or_insert((id, 0.0)).1 += value;
        }
        let lines = Weight { total: weight.total, shares: lines.into_values().collect() };
        lines.heaviest().into_iter().take(MOST_SHARES).map(|it| self.share(it)).collect()
    }

    /// Lists every site that has a live block, heaviest first, and gives those that no `live`
    /// budget counts: the allowed ones, and std's record of threads. A site's lost blocks are left to
    /// [`Account::list_lost`].
    pub fn list_live(&mut self) -> Vec<SiteId> {
        let (reach, mut sites, mut uncounted) = (self.gauge.reach.clone(), Vec::new(), Vec::new());
        for id in Vec::from_iter(self.gauge.history.sites.keys().copied()) {
            let mut site = self.scanned_site(id, reach.as_ref().map(|_| true));
            site.allowed = self.gauge.allowance(id);
            let is_record = site
                .stack
                .0
                .iter()
                .any(|frame| crate::model::std_internals::is_record_of_threads(frame.name()));
            uncounted.extend((is_record || site.allowed.is_some()).then_some(id));
            site.live = site.live
                - reach.as_ref().and_then(|it| it.lost.get(&id).copied()).unwrap_or_default();
            sites.extend((site.live.blocks > 0).then_some((id, site)));
        }
        sites.sort_by(|(_, a), (_, b)| b.live.cmp(&a.live).then_with(|| a.stack.cmp(&b.stack)));
        self.list(sites);
        uncounted
    }

    /// Lists the blocks that a single run has lost, and gives a finding for each owner.
    pub fn list_lost(&mut self, reach: &Reach) -> Vec<Finding> {
        let weight = |loss: &Loss| loss.sites.values().copied().sum::<Amount>();
        let mut losses =
            Vec::from_iter(reach.losses.iter().filter(|it| self.gauge.is_counted(it.retainer)));
        losses.sort_by_cached_key(|loss| (Reverse(weight(loss)), self.gauge.stack(loss.retainer)));
        let mut findings = Vec::new();
        for loss in &losses {
            let (owner, allowed) = (self.process.sites.len(), self.gauge.allowance(loss.retainer));
            let mut parts = Vec::from_iter(&loss.sites);
            parts.sort_by_key(|&(&id, &live)| (id != loss.retainer, Reverse(live)));
            for (&id, &live) in parts {
                let site = Site {
                    live,
                    reachable: Some(false),
                    allowed: allowed.clone(),
                    ..self.site(id)
                };
                let index = self.process.sites.len();
                self.listed.entry(id).or_insert(index);
                self.process.sites.push(site);
                if index != owner {
                    holders::adopt(&mut self.process.sites, owner, index);
                }
            }
            self.process.sites[owner].cycle = holders::cycle(self.gauge, loss);
            findings.extend(allowed.is_none().then(|| self.lost_finding(owner, weight(loss))));
        }
        let lost: Amount = losses.iter().map(|loss| weight(loss)).sum();
        (self.process.lost, self.process.reachable) =
            (Some(lost), self.process.live.map(|live| live - lost));
        findings
    }

    /// For the sites from `owner` on.
    fn lost_finding(&self, owner: usize, amount: Amount) -> Finding {
        let sites = self.process.sites.iter().enumerate().skip(owner);
        let share = |(site, it): (usize, &Site)| Share {
            process: self.index,
            site,
            value: it.live.bytes as f64,
        };
        let place =
            self.process.sites[owner].stack.lead().map(|lead| format!(" from {}", lead.location()));
        let message = format!("has lost {amount}{}", place.unwrap_or_default());
        Finding { sites: sites.map(share).collect(), ..Finding::new(FindingKind::Lost, message) }
    }

    /// Lists every site that grew within the first `last` iterations, fastest first.
    pub fn list_growth(&mut self, ruling: &GrowthByGroup, last: Iteration) {
        let (within_budget, growing) = (ruling.within_budget(), ruling.growing());
        let site = |(&id, &rate): (&SiteId, &Rate)| {
            let series = self.gauge.history.sites.get(&id).cloned().unwrap_or_default();
            let site = Site {
                growth: Some(rate),
                allowed: ruling
                    .allowed
                    .sites
                    .contains_key(&id)
                    .then(|| self.gauge.allowance(id))
                    .flatten(),
                within_budget: within_budget.sites.contains_key(&id),
                series: series.outline(last, PLOT_POINTS),
                labels: resources::labels(self.gauge, &(None, id), rate.bytes),
                ..self.scanned_site(id, self.gauge.is_reachable(id))
            };
            (id, site)
        };
        let mut sites: Vec<(SiteId, Site)> = growing.sites.iter().map(site).collect();
        let bytes = |site: &Site| site.growth.unwrap_or_default().bytes;
        sites.sort_by(|(_, a), (_, b)| {
            bytes(b).total_cmp(&bytes(a)).then_with(|| a.stack.cmp(&b.stack))
        });
        self.list(sites);
        holders::enter_owners(self.gauge, &self.listed, &mut self.process.sites);
        self.process.growth = Some(growing.total());
    }

    /// Gives a finding for each that leaks or breaks a budget.
    pub fn list_resources(&mut self, ruling: &GrowthByGroup) -> Vec<Finding> {
        resources::enter(self.gauge, ruling, &mut self.process, self.index)
    }

    pub fn plot(&mut self) {
        let history = &self.gauge.history;
        self.process.series = history.total.outline(history.iterations, PLOT_POINTS);
    }

    /// What it would mean if the parts that decide the ruling were leaks.
    pub fn growth_findings(&self, ruling: &GrowthByGroup) -> Vec<Finding> {
        ruling
            .gravest()
            .map(|(part, verdict)| self.growth_finding(*part, verdict.growth()))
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
        let has_threads =
            self.gauge.terms.harness.is_none() || self.gauge.has_met(Attribution::Threads);
        let profile = Profile::of(samples, has_threads);
        let example = |(name, (id, _))| (Arc::clone(name), (self.index, self.site(id)));
        Measured { profile, examples: heaviest.into_iter().map(example).collect() }
    }
}
