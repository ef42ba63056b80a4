//! What a process holds other than blocks.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Gauge;
use crate::judge::growth::{Deadline, Schedule};
use crate::judge::parts::{self, GrowthByGroup, Part};
use crate::model::units::{Bytes, Figure, SiteId};
use crate::observe::heap::Heap;
use crate::observe::loaded::Modules;
use crate::observe::resources::HeldResource;
use crate::os::memory::Memory;

impl Gauge<'_> {
    pub(super) fn resource_ruling(
        &mut self,
        kind: &str,
        schedule: Schedule,
        deadline: Deadline,
    ) -> GrowthByGroup {
        let (rules, changed_sites) =
            (self.terms.rules, self.tallies.histories[kind].changed_sites());
        // Unlike a block, a resource has no spare room that could hide growth for a few iterations.
        if changed_sites.is_empty() {
            let empty = self.tallies.histories[kind].only(|_| false);
            return parts::judge(&empty, &BTreeMap::new(), |_| Bytes(0), schedule, deadline);
        }
        let sites = if self.terms.divide_growth() { changed_sites } else { [].into() };
        let allowed = sites.into_iter().filter(|&site| self.know(site).label.allowed.is_some());
        let parts = allowed.map(|site| (site, Part::Allowed)).collect();
        let budget =
            rules.resources.entry(kind).and_then(|entry| entry.budgets.get(&Figure::Growth));
        let budget = |_| Bytes(budget.map_or(0, |budget| budget.limit));
        parts::judge(&self.tallies.histories[kind], &parts, budget, schedule, deadline)
    }

    /// Adds what is held after the iteration that was just recorded.
    pub fn record_resources(&mut self, mut held: Vec<HeldResource>) {
        held.retain(|held| self.bears_on_growth(held.site) && !self.is_thread_record(held.site));
        self.tallies.record(held, self.history.iterations, &self.terms.rules.resources);
    }

    /// std maps a stack for signals for each thread, which is no second leak beside that thread.
    fn is_thread_record(&mut self, site: SiteId) -> bool {
        *self.thread_records.entry(site).or_insert_with(|| {
            let innermost =
                self.stacks.calls(site).first().and_then(|call| self.terms.symbols.function(call));
            innermost.is_some_and(|name| crate::model::std_internals::is_record_of_threads(&name))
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
            modules
                .0
                .iter()
                .filter(|it| it.binary.module.path != program && !it.binary.module.is_tracer())
        };
        for (index, function) in unfound {
            if called >> index & 1 == 1
                || libraries().any(|library| library.export(&function.name).is_some())
            {
                kinds.note_met(&function.name);
            }
        }
    }
}
