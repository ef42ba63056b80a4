//! Keeps the measurements of one process: its history, what the rules say of its sites, and the
//! figures of single iterations.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heapcheck_tracer::protocol::{Orders, TRACER_FILE};
use rustc_hash::{FxHashMap, FxHashSet};

use super::tallies::Tallies;
use crate::check::Obstacle;
use crate::judge::baseline::LineName;
use crate::judge::budget::{Budget, Budgets};
use crate::judge::growth::{Growth, Moment, Schedule};
use crate::judge::history::History;
use crate::judge::parts::{self, Part, Ruling};
use crate::judge::peak::Peaks;
use crate::judge::reach::Reach;
use crate::judge::rules::{Label, Rules, Sighting};
use crate::judge::sample::{Group, Sample};
use crate::observe::harness::{self, Harness, Owner};
use crate::observe::heap::Heap;
use crate::observe::loaded::Modules;
use crate::observe::memory::Memory;
use crate::observe::resources::Held;
use crate::observe::sites::Stacks;
use crate::observe::symbols::Symbols;
use crate::observe::{classes, scan};
use crate::quantity::{Amount, Bytes, Figure, SiteId};
use crate::stack::Stack;

/// Replaying reads debug info, which would stall the process, so events wait up to this number.
const MOST_PENDING: usize = 1 << 22;

/// What a process is held to.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub symbols: &'a Symbols,
    pub rules: &'a Rules,
    pub budgets: &'a Budgets,
    pub has_baseline: bool,
    /// What runs its tests, and is to be left out.
    pub harness: Option<Harness>,
}

impl<'a> Terms<'a> {
    fn limits(self, is_wanted: impl Fn(Figure) -> bool) -> bool {
        self.has_baseline
            || self.budgets.keys().any(|&it| is_wanted(it))
            || self.rules.has_type_budget(is_wanted)
    }

    pub fn need_samples(self) -> bool {
        self.limits(|figure| figure != Figure::Growth)
    }

    pub fn need_events(self) -> bool {
        self.limits(|figure| figure == Figure::Peak)
    }

    pub fn orders(self) -> Orders {
        Orders { events: self.need_events(), resources: true, ..Orders::default() }
    }

    pub fn growth_budget(self, part: Part) -> Option<&'a Budget> {
        match part {
            Part::Type(index) => self.rules.types[index].budgets.get(&Figure::Growth),
            _ => self.budgets.get(&Figure::Growth),
        }
    }
}

pub struct Known {
    pub label: Label,
    /// How a path through its blocks names it.
    pub link: OnceCell<String>,
    line: Arc<LineName>,
    sighting: Sighting,
}

pub struct Gauge<'a> {
    pub terms: Terms<'a>,
    pub stacks: Stacks,
    pub history: History,
    pub tallies: Tallies,
    /// In a loop, or a test with sections, the name that its lines in a baseline begin with.
    pub role: Option<String>,
    /// What the latest scan has found.
    pub reach: Option<Rc<Reach>>,
    /// Why the latest scan could not be made.
    pub unscanned: Option<String>,
    classes: BTreeMap<SiteId, String>,
    owners: RefCell<FxHashMap<SiteId, Owner>>,
    thread_records: FxHashMap<SiteId, bool>,
    known: FxHashMap<SiteId, Rc<Known>>,
    /// Sites whose blocks other threads give back in their own time.
    given_back: FxHashSet<SiteId>,
    pending: Vec<(SiteId, i64)>,
    peaks: Peaks,
}

impl<'a> Gauge<'a> {
    pub fn new(terms: Terms<'a>, stacks: Stacks) -> Self {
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
    pub fn owner(&self, site: SiteId) -> Option<Owner> {
        let harness = self.terms.harness?;
        let find = || harness::owner(harness, &self.stacks.calls(site), self.terms.symbols);
        Some(*self.owners.borrow_mut().entry(site).or_insert_with(find))
    }

    pub fn is_counted(&self, site: SiteId) -> bool {
        self.owner(site).is_none_or(Owner::is_counted)
    }

    /// Whether a site of this owner has been seen.
    pub fn has_met(&self, owner: Owner) -> bool {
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
        let label = self.terms.rules.label(&stack, &sighting);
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

    pub fn learn_classes(&mut self, pid: u32, heap: &mut Heap) -> Result<(), Obstacle> {
        self.classes.extend(classes::of(pid, heap, self.terms.symbols)?);
        Ok(())
    }

    pub fn scan(&mut self, pid: u32, heap: &mut Heap) -> Result<(), Obstacle> {
        self.scan_all([(pid, heap)])
    }

    /// Scans the processes that it measures, in place of any scan before.
    pub fn scan_all<'h>(
        &mut self,
        processes: impl IntoIterator<Item = (u32, &'h mut Heap)>,
    ) -> Result<(), Obstacle> {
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
                Err(error) => self.unscanned = Some(scan::refusal(&error)),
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

    pub fn ruling(&mut self, schedule: Schedule, moment: Moment) -> Ruling {
        let terms = self.terms;
        let sites = if terms.rules.bear_on_growth() { self.history.restless() } else { [].into() };
        let part = |site: SiteId| {
            let Known { label, .. } = &*self.know(site);
            let mut types = label.budgeted_as.iter().rev().map(|&index| Part::Type(index));
            let typed = types.find(|&part| terms.growth_budget(part).is_some());
            Some((site, label.allowed.as_ref().map(|_| Part::Allowed).or(typed)?))
        };
        let parts = sites.into_iter().filter_map(part).collect();
        let budget = |part| Bytes(terms.growth_budget(part).map_or(0, |budget| budget.limit));
        let ruling = parts::judge(&self.history, &parts, budget, schedule, moment);
        let kinds = Vec::from_iter(self.tallies.histories.keys().cloned());
        let resources = kinds
            .into_iter()
            .map(|kind| (Arc::clone(&kind), self.resource_ruling(&kind, schedule, moment)));
        Ruling { resources: resources.collect(), ..ruling }
    }

    fn resource_ruling(&mut self, kind: &str, schedule: Schedule, moment: Moment) -> Ruling {
        let (rules, restless) = (self.terms.rules, self.tallies.histories[kind].restless());
        // Unlike a block, a resource has no spare room that could hide growth for a few iterations.
        if restless.is_empty() {
            let empty = self.tallies.histories[kind].only(|_| false);
            return parts::judge(&empty, &BTreeMap::new(), |_| Bytes(0), schedule, moment);
        }
        let sites = if rules.bear_on_growth() { restless } else { [].into() };
        let allowed = sites.into_iter().filter(|&site| self.know(site).label.allowed.is_some());
        let parts = allowed.map(|site| (site, Part::Allowed)).collect();
        let budget =
            rules.resources.entry(kind).and_then(|entry| entry.budgets.get(&Figure::Growth));
        let budget = |_| Bytes(budget.map_or(0, |budget| budget.limit));
        parts::judge(&self.tallies.histories[kind], &parts, budget, schedule, moment)
    }

    /// Adds what is held after the iteration that was just recorded.
    pub fn record_resources(&mut self, mut held: Vec<Held>) {
        held.retain(|held| self.bears_on_growth(held.site) && !self.is_thread_record(held.site));
        self.tallies.record(held, self.history.iterations, &self.terms.rules.resources);
    }

    /// std maps a stack for signals for each thread, which is no second leak beside that thread.
    fn is_thread_record(&mut self, site: SiteId) -> bool {
        *self.thread_records.entry(site).or_insert_with(|| {
            let innermost =
                self.stacks.calls(site).first().and_then(|call| self.terms.symbols.function(call));
            innermost.is_some_and(|name| harness::is_record_of_threads(&name))
        })
    }

    /// Notes the declared functions that a process has called, or has a library for.
    pub fn find_declared(&self, pid: u32, heap: &Heap) {
        let (kinds, called) =
            (&self.terms.rules.resources, heap.ledger.header().declared_found.load(Relaxed));
        let unfound = kinds.unfound();
        let mappings =
            (!unfound.is_empty()).then(|| Memory::open(pid).and_then(|it| it.layout()).ok());
        let (modules, program) = (
            Modules::of(&mappings.flatten().unwrap_or_default(), self.terms.symbols),
            heap.ledger.program(),
        );
        let libraries = || {
            modules.0.iter().filter(|it| {
                it.binary.module.path != program && !it.binary.module.path.ends_with(TRACER_FILE)
            })
        };
        for (index, function) in unfound {
            if called >> index & 1 == 1
                || libraries().any(|library| library.export(&function.name).is_some())
            {
                kinds.note_met(&function.name);
            }
        }
    }

    /// Why the site's growth is accepted. Its rule has then had an effect.
    pub fn allowance(&mut self, site: SiteId) -> Option<String> {
        let known = self.know(site);
        self.terms.rules.note_allowed(&known.label);
        known.label.allowed.clone()
    }

    /// Takes in the events that are waiting, and tells whether there were any.
    pub fn follow(&mut self, heap: &mut Heap, has_ended: bool) -> Result<bool, Obstacle> {
        let events = heap.take_events(has_ended)?;
        self.pending.extend(&events);
        if self.pending.len() >= MOST_PENDING {
            self.replay();
        }
        Ok(!events.is_empty())
    }

    fn replay(&mut self) {
        let mut peaks = std::mem::take(&mut self.peaks);
        for (site, bytes) in std::mem::take(&mut self.pending) {
            peaks.change(site, bytes, || self.groups(site));
        }
        self.peaks = peaks;
    }

    /// Debug info is read only for a baseline or a type's budget.
    fn groups(&mut self, site: SiteId) -> Vec<Group> {
        if !self.is_counted(site) {
            return Vec::new();
        }
        let mut groups = vec![Group::Whole];
        if self.terms.has_baseline || self.terms.rules.has_type_budget(|it| it != Figure::Growth) {
            let known = self.know(site);
            groups.extend(known.label.budgeted_as.iter().map(|&index| Group::Type(index)));
            groups.extend(self.terms.has_baseline.then(|| Group::Line(Arc::clone(&known.line))));
        }
        groups
    }

    /// The figures of the iteration that was just recorded, and followed if it had events.
    pub fn sample(&mut self, allocated: &BTreeMap<SiteId, Amount>) -> Sample {
        self.replay();
        let peaks = std::mem::take(&mut self.peaks).finish();
        let mut sample = Sample(peaks.map(|(group, peak)| ((group, Figure::Peak), peak)).collect());
        let live = self.history.sites.iter().map(|(&site, series)| (site, series.last().bytes));
        for (site, bytes) in Vec::from_iter(live.filter(|&(_, bytes)| bytes != 0)) {
            sample.add(&self.groups(site), Figure::Live, site, bytes as f64);
        }
        for (&site, amount) in allocated {
            let groups = self.groups(site);
            sample.add(&groups, Figure::Allocated, site, amount.bytes as f64);
            sample.add(&groups, Figure::Allocations, site, amount.blocks as f64);
        }
        sample
    }

    /// Adds the rates of the sites that grow. What those hold depends on how long the check has
    /// run, so their `live` becomes that after the second iteration.
    pub fn allow_for_growth(&mut self, sample: &mut Sample, growing: &Growth) {
        let mut sites = Vec::from_iter(growing.sites.keys().copied());
        let lines = Vec::from_iter(sites.iter().map(|&site| Arc::clone(&self.know(site).line)));
        // A container's first block comes from another call than those that replace it.
        let emptied = self.history.sites.iter().filter(|(site, series)| {
            !lines.is_empty()
                && !sites.contains(site)
                && series.last().blocks == 0
                && series.at(2).blocks > 0
        });
        let emptied = Vec::from_iter(emptied.map(|(&site, _)| site));
        sites.extend(emptied.into_iter().filter(|&site| lines.contains(&self.know(site).line)));
        sample.leave_out_of_live(&sites);
        for site in sites {
            let (groups, early) =
                (self.groups(site), self.history.sites.get(&site).map(|it| it.at(2)));
            sample.add(&groups, Figure::Live, site, early.unwrap_or_default().bytes as f64);
            sample.add(
                &groups,
                Figure::Growth,
                site,
                growing.sites.get(&site).map_or(0.0, |it| it.bytes),
            );
        }
    }

    /// Enters, for the peak, that a process has ended with these blocks.
    pub fn release(&mut self, live: &BTreeMap<SiteId, Amount>) {
        if self.terms.need_events() {
            self.pending
                .extend(live.iter().map(|(&site, amount)| (site, amount.bytes.wrapping_neg())));
        }
    }

    /// Tries the `[[type]]` entries that have matched nothing so far on all sites of a process.
    pub fn try_unused_types(&mut self, heap: &mut Heap) -> Result<(), Obstacle> {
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
