//! Lists the sites of one process that its findings are about.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::holders;
use super::paths::PathNames;
use crate::judge::classifier::{Classified, Classifier};
use crate::judge::parts::GrowthByGroup;
use crate::judge::policy::Policy;
use crate::model::finding::{Finding, Problem, Share};
use crate::model::measurement::ProcessMeasurement;
use crate::model::process_report::{ProcessReport, Site};
use crate::model::reach::Loss;
use crate::model::resource_report::Labelled;
use crate::model::resources::Source;
use crate::model::rules::RuleUsage;
use crate::model::sample::Weight;
use crate::model::stack::{Frame, Stack};
use crate::model::stacks::Stacks;
use crate::model::std_internals::is_record_of_threads;
use crate::model::units::{Amount, Iteration, SiteId};

/// How many points of a series a report has.
pub const PLOT_POINTS: Iteration = 32;

const MOST_SHARES: usize = 10;
const MOST_LABELS: usize = 5;

/// The report of one process while it is being written.
pub struct Listing<'a> {
    pub process: &'a ProcessMeasurement,
    pub policy: &'a Policy<'a>,
    pub classifier: Classifier<'a>,
    pub report: ProcessReport,
    /// The process's place in its check.
    pub index: usize,
    /// The place of each site in the report.
    listed: BTreeMap<SiteId, usize>,
    paths: PathNames<'a>,
}

impl<'a> Listing<'a> {
    pub fn new(
        process: &'a ProcessMeasurement,
        index: usize,
        policy: &'a Policy<'a>,
        stacks: &'a dyn Stacks,
    ) -> Self {
        let mut report = ProcessReport::new(&process.name, process.pid, process.exit);
        report.lacks_types = process.observed.reach.as_ref().is_some_and(|reach| reach.lacks_types);
        let history = &process.observed.history;
        if history.iterations > 0 {
            report.live = Some(history.total.last());
        }
        Self {
            process,
            policy,
            classifier: Classifier::new(policy, stacks, process.role.clone()),
            report,
            index,
            listed: BTreeMap::new(),
            paths: PathNames::new(&process.observed),
        }
    }

    /// Returns the report, and the entries of `heapcheck.toml` that the process has needed.
    pub fn finish(mut self) -> (ProcessReport, RuleUsage) {
        let process = self.process;
        if self.policy.needs_allocating_sites() {
            // A worker that has ended is known only by what it held, or allocated in a sample.
            let sampled = process.samples.iter().flat_map(|sample| sample.sites());
            let held = process.observed.history.sites.keys();
            let sites = process.allocating_sites.iter().chain(held).copied().chain(sampled);
            self.classifier.try_unused_types(&process.observed, sites);
        }
        let mut used = self.classifier.used;
        used.resources.extend(process.observed.resources.keys().map(ToString::to_string));
        used.functions.clone_from(&process.found_functions);
        (self.report, used)
    }

    pub fn stack(&self, site: SiteId) -> Stack {
        self.classifier.stacks.stack(site)
    }

    pub fn classify(&mut self, site: SiteId) -> Rc<Classified> {
        self.classifier.classify(&self.process.observed, site)
    }

    /// Returns why a site's growth is accepted, if it is.
    pub fn allowance(&mut self, site: SiteId) -> Option<String> {
        self.classifier.allowance(&self.process.observed, site)
    }

    /// Returns a site with its type, its stack and what is live at it, and does not list it.
    pub fn site(&mut self, site: SiteId) -> Site {
        let type_name = self.classify(site).class.type_name.clone();
        let series = self.process.observed.history.sites.get(&site);
        Site {
            type_name: type_name.name,
            type_is_approximate: type_name.is_approximate,
            live: series.map(|series| series.last()).unwrap_or_default(),
            stack: self.stack(site),
            ..Site::default()
        }
    }

    /// Returns the same with what the latest scan has found of its blocks, and the paths to them.
    fn site_with_holders(&mut self, id: SiteId, reachable: Option<bool>) -> Site {
        let mut site = Site { reachable, ..self.site(id) };
        if let Some(reach) = &self.process.observed.reach {
            site.tasks = reach.tasks.get(&id).cloned().unwrap_or_default();
            site.used = reach.used.get(&id).copied();
        }
        if reachable == Some(true) {
            self.paths.enter(&mut self.classifier, id, &mut site);
        }
        site
    }

    fn list(&mut self, sites: Vec<(SiteId, Site)>) {
        for (id, site) in sites {
            self.listed.insert(id, self.report.sites.len());
            self.report.sites.push(site);
        }
    }

    /// Returns a site's part in a figure, if the site is listed.
    pub fn share(&self, site: SiteId, value: f64) -> Option<Share> {
        Some(Share { process: self.index, site: *self.listed.get(&site)?, value })
    }

    /// Lists the sites that weigh most in a figure. The stacks that make one type through one line
    /// are added up, and the heaviest stands for all of them.
    pub fn list_heaviest(&mut self, weight: &Weight) -> Vec<Share> {
        let mut lines = BTreeMap::new();
        for (id, value) in weight.heaviest() {
            let location = self.stack(id).lead().map(Frame::location);
            let type_name = self.classify(id).class.type_name.name.clone();
            let (_, sum) = lines.entry((location, type_name)).or_insert((id, 0.0));
            *sum += value;
        }
        let lines = Weight { total: weight.total, shares: lines.into_values().collect() };
        let mut shares = Vec::new();
        for (id, value) in lines.heaviest().into_iter().take(MOST_SHARES) {
            if !self.listed.contains_key(&id) {
                let site = self.site(id);
                self.list(vec![(id, site)]);
            }
            shares.extend(self.share(id, value));
        }
        shares
    }

    /// Lists every site that has a live block that is not lost, heaviest first.
    ///
    /// Returns the sites that no `live` budget counts: the allowed ones, and std's record of threads.
    pub fn list_live(&mut self) -> Vec<SiteId> {
        let observed = &self.process.observed;
        let (mut sites, mut uncounted) = (Vec::new(), Vec::new());
        for &id in observed.history.sites.keys() {
            let mut site = self.site_with_holders(id, observed.reach.as_ref().map(|_| true));
            site.allowed = self.allowance(id);
            if site.allowed.is_some()
                || site.stack.0.iter().any(|frame| is_record_of_threads(frame.name()))
            {
                uncounted.push(id);
            }
            let lost = observed.reach.as_ref().and_then(|reach| reach.lost.get(&id));
            site.live = site.live - lost.copied().unwrap_or_default();
            if site.live.blocks > 0 {
                sites.push((id, site));
            }
        }
        sites.sort_by(|(_, a), (_, b)| b.live.cmp(&a.live).then_with(|| a.stack.cmp(&b.stack)));
        self.list(sites);
        uncounted
    }

    /// Lists the blocks that a single run has lost, and returns a finding for each retainer.
    pub fn list_lost(&mut self, losses: &[Loss]) -> Vec<Finding> {
        let amount = |loss: &Loss| loss.sites.values().copied().sum::<Amount>();
        let mut losses = Vec::from_iter(losses);
        losses.sort_by_cached_key(|loss| (Reverse(amount(loss)), self.stack(loss.retainer)));
        let mut findings = Vec::new();
        for &loss in &losses {
            let (retainer, allowed) = (self.report.sites.len(), self.allowance(loss.retainer));
            let mut parts = Vec::from_iter(&loss.sites);
            parts.sort_by_key(|&(&id, &live)| (id != loss.retainer, Reverse(live)));
            let mut shares = Vec::new();
            for (&id, &live) in parts {
                let index = self.report.sites.len();
                let site = Site {
                    live,
                    reachable: Some(false),
                    allowed: allowed.clone(),
                    ..self.site(id)
                };
                self.listed.entry(id).or_insert(index);
                self.report.sites.push(site);
                shares.push(Share { process: self.index, site: index, value: live.bytes as f64 });
                if index != retainer {
                    holders::set_retainer(&mut self.report.sites, index, retainer);
                }
            }
            self.report.sites[retainer].cycle =
                holders::cycle(&mut self.classifier, &self.process.observed, loss);
            if allowed.is_none() {
                let from = self.report.sites[retainer].stack.lead().cloned();
                let problem = Problem::Lost { amount: amount(loss), from };
                findings.push(Finding { sites: shares, ..Finding::new(problem) });
            }
        }
        let lost: Amount = losses.into_iter().map(amount).sum();
        self.report.lost = Some(lost);
        self.report.reachable = self.report.live.map(|live| live - lost);
        findings
    }

    /// Lists every site that grows, fastest first.
    pub fn list_growth(&mut self, growth: &GrowthByGroup) {
        let observed = &self.process.observed;
        let (within_budget, growing) = (growth.within_budget(), growth.growing());
        let (mut sites, joined) = (Vec::new(), observed.history.with_containers_joined());
        for (&id, &rate) in &growing.sites {
            let series = joined.sites.get(&id).cloned().unwrap_or_default();
            let site = Site {
                growth: Some(rate),
                allowed: if growth.allowed.sites.contains_key(&id) {
                    self.allowance(id)
                } else {
                    None
                },
                within_budget: within_budget.sites.contains_key(&id),
                series: series.outline(observed.history.iterations, PLOT_POINTS),
                labels: self.labels(&Source::Blocks(id), rate.bytes),
                ..self.site_with_holders(id, observed.is_reachable(id))
            };
            sites.push((id, site));
        }
        let bytes = |site: &Site| site.growth.unwrap_or_default().bytes;
        sites.sort_by(|(_, a), (_, b)| {
            bytes(b).total_cmp(&bytes(a)).then_with(|| a.stack.cmp(&b.stack))
        });
        self.list(sites);
        holders::enter_retainers(
            &mut self.classifier,
            observed,
            &self.listed,
            &mut self.report.sites,
            Site::grows_unaccepted,
        );
        self.report.growth = Some(growing.total());
    }

    /// Divides a site's growth among its operations. Owners that come and go are put together.
    pub fn labels(&self, source: &Source, growth: f64) -> Vec<Labelled> {
        let gains = self.process.resources.gains.get(source).into_iter().flatten();
        let gains = gains.filter(|(_, gain)| gain.bytes > 0);
        let all: i64 = gains.clone().map(|(_, gain)| gain.bytes).sum();
        let mut by_operation: BTreeMap<&Option<String>, Labelled> = BTreeMap::new();
        for (labels, gain) in gains {
            if labels.owner.is_none() && labels.operation.is_none() {
                continue;
            }
            let sum = by_operation.entry(&labels.operation).or_default();
            sum.growth += growth * gain.bytes as f64 / all as f64;
            sum.operation.clone_from(&labels.operation);
            if let Some(owner) = &labels.owner {
                sum.owner.get_or_insert_with(|| owner.name.clone());
                sum.owners += 1;
                sum.owners_gone += u64::from(owner.is_gone);
            }
        }
        let mut labels = Vec::from_iter(by_operation.into_values());
        labels.sort_by(|a, b| b.growth.total_cmp(&a.growth));
        labels.truncate(MOST_LABELS);
        labels
    }
}
