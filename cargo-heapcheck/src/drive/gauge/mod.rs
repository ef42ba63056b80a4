//! Keeps the measurements of one process: its history, and what rules and scans say of its sites.

mod figures;
mod resources;
mod terms;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::terms::Terms;
use super::tallies::Tallies;
use crate::drive::peaks::Peaks;
use crate::judge::baseline::LineName;
use crate::judge::growth::{Deadline, Schedule};
use crate::judge::parts::{self, GrowthByGroup, Part};
use crate::judge::rules::{Label, Sighting};
use crate::model::error::MeasureError;
use crate::model::harness::Attribution;
use crate::model::history::History;
use crate::model::reach::Reach;
use crate::model::stack::Stack;
use crate::model::units::{Amount, Bytes, SiteId};
use crate::observe::harness::{self};
use crate::observe::heap::Heap;
use crate::observe::sites::CallTree;
use crate::observe::{classes, scan};

pub struct Known {
    pub label: Label,
    /// How a path through its blocks names it.
    pub link: OnceCell<String>,
    line: Arc<LineName>,
    sighting: Sighting,
}

pub struct Gauge<'a> {
    pub terms: Terms<'a>,
    pub stacks: CallTree,
    pub history: History,
    pub tallies: Tallies,
    /// In a loop, or a test with sections, the name that its lines in a baseline begin with.
    pub role: Option<String>,
    /// What the latest scan has found.
    pub reach: Option<Rc<Reach>>,
    /// Why the latest scan could not be made.
    pub unscanned: Option<String>,
    classes: BTreeMap<SiteId, String>,
    owners: RefCell<FxHashMap<SiteId, Attribution>>,
    thread_records: FxHashMap<SiteId, bool>,
    known: FxHashMap<SiteId, Rc<Known>>,
    /// Sites whose blocks other threads give back in their own time.
    given_back: FxHashSet<SiteId>,
    pending: Vec<(SiteId, i64)>,
    peaks: Peaks,
}

impl<'a> Gauge<'a> {
    pub fn new(terms: Terms<'a>, stacks: CallTree) -> Self {
        Self {
            terms,
            stacks,
            history: History::default(),
            tallies: Tallies::default(),
            role: None,
            reach: None,
            unscanned: None,
            classes: BTreeMap::new(),
            owners: RefCell::default(),
            thread_records: FxHashMap::default(),
            known: FxHashMap::default(),
            given_back: FxHashSet::default(),
            pending: Vec::new(),
            peaks: Peaks::default(),
        }
    }

    pub fn stack(&self, site: SiteId) -> Stack {
        self.terms.symbols.stack(&self.stacks.calls(site))
    }

    /// `None` without a harness.
    pub fn owner(&self, site: SiteId) -> Option<Attribution> {
        let harness = self.terms.harness?;
        let find = || harness::attribute(harness, &self.stacks.calls(site), self.terms.symbols);
        Some(*self.owners.borrow_mut().entry(site).or_insert_with(find))
    }

    pub fn is_counted(&self, site: SiteId) -> bool {
        self.owner(site).is_none_or(Attribution::is_counted)
    }

    /// Whether a site of this owner has been seen.
    pub fn has_met(&self, owner: Attribution) -> bool {
        self.owners.borrow().values().any(|&met| met == owner)
    }

    pub fn bears_on_growth(&self, site: SiteId) -> bool {
        self.is_counted(site) && !self.given_back.contains(&site)
    }

    pub fn forget(&mut self, site: SiteId) {
        self.history.forget(site);
        self.tallies.histories.values_mut().for_each(|history| history.forget(site));
        self.given_back.insert(site);
    }

    pub fn know(&mut self, site: SiteId) -> Rc<Known> {
        let is_reachable =
            self.terms.rules.mention_reach().then(|| self.is_reachable(site)).flatten();
        let sighting = Sighting { class: self.classes.get(&site).cloned(), is_reachable };
        if let Some(known) = self.known.get(&site).filter(|known| known.sighting == sighting) {
            return Rc::clone(known);
        }
        let stack = self.stack(site);
        let mut label = self.terms.rules.label(&stack, &sighting);
        label.allowed = label.allowed.or(self.terms.allowed.map(str::to_owned));
        let line = Arc::new(LineName::of(self.role.as_deref(), &stack, &label.stable_type));
        let known = Rc::new(Known { label, link: OnceCell::new(), line, sighting });
        self.known.insert(site, Rc::clone(&known));
        known
    }

    /// Whether what a site has gained is reachable.
    pub fn is_reachable(&self, site: SiteId) -> Option<bool> {
        let gained = self.history.sites.get(&site).map(|series| series.last() - series.at(1));
        self.reach.as_ref()?.is_reachable(site, gained.unwrap_or_default())
    }

    pub fn learn_classes(&mut self, pid: u32, heap: &mut Heap) -> Result<(), MeasureError> {
        self.classes.extend(classes::of(pid, heap, self.terms.symbols)?);
        Ok(())
    }

    pub fn scan(&mut self, pid: u32, heap: &mut Heap) -> Result<(), MeasureError> {
        self.scan_all([(pid, heap)])
    }

    /// Scans the processes that it measures, in place of any scan before.
    pub fn scan_all<'h>(
        &mut self,
        processes: impl IntoIterator<Item = (u32, &'h mut Heap)>,
    ) -> Result<(), MeasureError> {
        (self.reach, self.unscanned) = (None, None);
        let mut all: Option<Reach> = None;
        for (pid, heap) in processes {
            match scan::scan(pid, heap, self.terms.symbols)? {
                Ok(scanned) => {
                    if scanned.has_classes {
                        self.learn_classes(pid, heap)?;
                    }
                    all.get_or_insert_default().join(scanned.reach);
                }
                Err(error) => {
                    self.unscanned = Some(crate::report::sentences::phrases::access_failure(
                        &scan::access_failure(&error),
                    ))
                }
            }
        }
        all.as_ref().inspect(|reach| self.history.record_lost(&reach.lost));
        self.reach = all.map(Rc::new);
        Ok(())
    }

    /// Adds an iteration to the history.
    pub fn record(&mut self, mut changes: BTreeMap<SiteId, Amount>) {
        changes.retain(|&site, _| self.bears_on_growth(site));
        self.history.record(changes);
    }

    pub fn ruling(&mut self, schedule: Schedule, deadline: Deadline) -> GrowthByGroup {
        let terms = self.terms;
        let sites = if terms.divide_growth() { self.history.changed_sites() } else { [].into() };
        let part = |site: SiteId| {
            let Known { label, .. } = &*self.know(site);
            let mut types = label.budgeted_as.iter().rev().map(|&index| Part::Type(index));
            let typed = types.find(|&part| terms.growth_budget(part).is_some());
            Some((site, label.allowed.as_ref().map(|_| Part::Allowed).or(typed)?))
        };
        let parts = sites.into_iter().filter_map(part).collect();
        let budget = |part| Bytes(terms.growth_budget(part).map_or(0, |budget| budget.limit));
        let ruling = parts::judge(&self.history, &parts, budget, schedule, deadline);
        let kinds = Vec::from_iter(self.tallies.histories.keys().cloned());
        let resources = kinds
            .into_iter()
            .map(|kind| (Arc::clone(&kind), self.resource_ruling(&kind, schedule, deadline)));
        GrowthByGroup { resources: resources.collect(), ..ruling }
    }

    /// Why the site's growth is accepted. Its rule has then had an effect.
    pub fn allowance(&mut self, site: SiteId) -> Option<String> {
        let known = self.know(site);
        self.terms.rules.note_allowed(&known.label);
        known.label.allowed.clone()
    }

    /// Tries the `[[type]]` entries that have matched nothing so far on all sites of a process.
    pub fn try_unused_types(&mut self, heap: &mut Heap) -> Result<(), MeasureError> {
        if self.terms.rules.has_unused_types() {
            for site in heap.allocated()?.into_keys() {
                if self.terms.rules.has_unused_types() && self.is_counted(site) {
                    self.know(site);
                }
            }
        }
        Ok(())
    }
}
