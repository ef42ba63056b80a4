//! Keeps the history of each kind of resource, and collects what a report may need to know of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heapcheck_tracer::ledger::resources::{MAPPINGS, ResourceEvent};

use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::model::error::MeasureError;
use crate::model::history::History;
use crate::model::measurement::Observations;
use crate::model::resource_kinds::{BUILT_IN, ResourceKinds};
use crate::model::resources::{Labels, LogEntry, LoggedResource, Owner, ResourceDetails, Source};
use crate::model::units::{Amount, SiteId};
use crate::observe::heap::Heap;
use crate::observe::ledger::LabelIds;
use crate::observe::loaded::Modules;
use crate::observe::resources::describe::Describer;
use crate::observe::resources::log::Logged;
use crate::observe::resources::{HeldResource, ResourceWatcher};
use crate::os::memory::Memory;

const MOST_EXAMPLES: usize = 3;

#[derive(Default)]
pub struct ResourceHistory {
    /// What was held after the latest iteration.
    held: Vec<HeldResource>,
    details: ResourceDetails,
    log: Vec<Logged>,
}

impl ResourceHistory {
    /// Adds what is held after the iteration that `observed` has just had.
    pub fn record(
        &mut self,
        held: Vec<HeldResource>,
        observed: &mut Observations,
        kinds: &ResourceKinds,
    ) {
        let mut counts: BTreeMap<&Arc<str>, BTreeMap<SiteId, Amount>> =
            kinds.always_measured().map(|kind| (kind, BTreeMap::new())).collect();
        for resource in &held {
            counts.entry(&resource.kind).or_default().entry(resource.site).or_default().bytes += 1;
        }
        let iterations_before = observed.history.iterations - 1;
        if iterations_before == 0 {
            observed.keeps_resources_at_first = !held.iter().all(HeldResource::is_inherited);
        }
        for &kind in counts.keys() {
            observed
                .resources
                .entry(Arc::clone(kind))
                .or_insert_with(|| History::after(iterations_before));
        }
        for (kind, history) in &mut observed.resources {
            let mut changes = counts.remove(kind).unwrap_or_default();
            for (&site, series) in &history.sites {
                *changes.entry(site).or_default() += Amount::default() - series.last();
            }
            history.record(changes.into_iter().filter(|(_, change)| change.bytes != 0));
        }
        self.held = held;
    }

    /// Takes from a process what a report may need, while the process is still there.
    pub fn describe(
        &mut self,
        process: &mut TracedProcess,
        watcher: &mut ResourceWatcher,
        observed: &Observations,
        kinds: &ResourceKinds,
    ) -> Result<(), MeasureError> {
        let (details, heap) = (&mut self.details, &mut process.heap);
        let mut changed = BTreeSet::new();
        for (kind, history) in &observed.resources {
            changed.extend(history.changed_sites().into_iter().map(|site| (kind, site)));
        }
        let mut held =
            Vec::from_iter(self.held.iter().filter(|resource| resource.pid == process.pid));
        held.sort_by_key(|resource| Reverse(resource.serial));
        let mut describer = Describer::default();
        for resource in held {
            let labels = read_labels(resource.labels, heap);
            if let Some(Owner { name, is_gone: true }) = &labels.owner {
                *details
                    .outliving
                    .entry((name.clone(), Arc::clone(&resource.kind)))
                    .or_default() += 1;
            }
            if *resource.kind == *BUILT_IN[MAPPINGS as usize] {
                let source = Source::Resources(Arc::clone(&resource.kind), resource.site);
                *details.mapped.entry(source).or_default() += resource.extent;
            }
            if resource.is_new && changed.contains(&(&resource.kind, resource.site)) {
                let source = Source::Resources(Arc::clone(&resource.kind), resource.site);
                let examples = details.examples.entry(source.clone()).or_default();
                if examples.len() < MOST_EXAMPLES {
                    examples.push(describer.describe(resource));
                }
                details.gains.entry(source).or_default().entry(labels).or_default().bytes += 1;
            }
        }
        for (site, labels, gain) in heap.gains_by_labels()? {
            let gains = details.gains.entry(Source::Blocks(site)).or_default();
            *gains.entry(read_labels(labels, heap)).or_default() += gain;
        }
        let (log, is_whole) = watcher.log(process.pid, heap, kinds)?;
        self.log.extend(log);
        details.is_log_cut |= !is_whole;
        Ok(())
    }

    /// Returns the details, with only the `counted` sites in their log.
    pub fn finish(mut self, mut is_counted: impl FnMut(SiteId) -> bool) -> ResourceDetails {
        let held =
            BTreeSet::from_iter(self.held.iter().map(|resource| (resource.pid, resource.serial)));
        for Logged { nanoseconds, event, resource, acquisition, labels: [owner, operation] } in
            self.log
        {
            let resource =
                resource.map(|(kind, handle, site)| LoggedResource { kind, handle, site });
            if resource.as_ref().is_none_or(|resource| is_counted(resource.site)) {
                let is_unreleased = event == ResourceEvent::Acquire && held.contains(&acquisition);
                self.details.log.push(LogEntry {
                    nanoseconds,
                    event,
                    resource,
                    owner,
                    operation,
                    is_unreleased,
                });
            }
        }
        self.details
    }
}

fn read_labels(LabelIds { owner, operation }: LabelIds, heap: &Heap) -> Labels {
    Labels {
        owner: heap.ledger.label(owner).map(|(name, is_gone)| Owner { name, is_gone }),
        operation: heap.ledger.label(operation).map(|(name, _)| name),
    }
}

/// Returns the declared functions that are still being looked for, and that a process has called or
/// has a library for.
pub fn found_functions(process: &TracedProcess, context: &Context) -> Vec<String> {
    let wanted = context.policy.functions_to_find();
    if wanted.is_empty() {
        return Vec::new();
    }
    let ledger = &process.heap.ledger;
    let (called, program) = (ledger.header().declared_found.load(Relaxed), ledger.program());
    let mappings = Memory::open(process.pid).and_then(|memory| memory.layout()).unwrap_or_default();
    let mut libraries = Modules::of(&mappings, context.session.symbols).0;
    libraries
        .retain(|loaded| loaded.binary.module.path != program && !loaded.binary.module.is_tracer());
    let mut found = Vec::new();
    for (index, function) in wanted {
        if called >> index & 1 == 1
            || libraries.iter().any(|library| library.export(&function.name).is_some())
        {
            found.push(function.name.clone());
        }
    }
    found
}
