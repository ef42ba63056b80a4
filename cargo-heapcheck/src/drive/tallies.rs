//! Keeps the history of each kind of resource in one process or role, and what is known of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::error::MeasureError;
use crate::model::history::History;
use crate::model::resource_kinds::ResourceKinds;
use crate::model::units::{Amount, Iteration, SiteId};
use crate::observe::heap::Heap;
use crate::observe::resources::describe::Describer;
use crate::observe::resources::log::Logged;
use crate::observe::resources::{HeldResource, ResourceWatcher};

const MOST_EXAMPLES: usize = 3;

/// An owner, whether it has gone, and an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    pub owner: Option<(String, bool)>,
    pub operation: Option<String>,
}

impl Labels {
    fn of([owner, operation]: [u32; 2], heap: &Heap) -> Self {
        Self {
            owner: heap.ledger.label(owner),
            operation: heap.ledger.label(operation).map(|it| it.0),
        }
    }
}

/// A kind, or none for blocks, and a site.
pub type Source = (Option<Arc<str>>, SiteId);

#[derive(Default)]
pub struct Tallies {
    /// A resource counts as one byte, so that it gets the verdict and the budgets of blocks.
    pub histories: BTreeMap<Arc<str>, History>,
    pub held: Vec<HeldResource>,
    pub examples: BTreeMap<Source, Vec<String>>,
    /// What each site has gained since the first iteration, by its labels.
    pub gains: BTreeMap<Source, BTreeMap<Labels, Amount>>,
    /// By the owner that has gone, and the kind.
    pub outliving: BTreeMap<(String, Arc<str>), u64>,
    pub log: Vec<Logged>,
    pub is_log_cut: bool,
}

impl Tallies {
    /// Adds iteration number `iteration`.
    pub fn record(&mut self, held: Vec<HeldResource>, iteration: Iteration, kinds: &ResourceKinds) {
        let mut counts: BTreeMap<&Arc<str>, BTreeMap<SiteId, Amount>> =
            kinds.standing().map(|kind| (kind, BTreeMap::new())).collect();
        held.iter().for_each(|it| {
            counts.entry(&it.kind).or_default().entry(it.site).or_default().bytes += 1
        });
        for &kind in
            counts.keys().filter(|&&kind| !self.histories.contains_key(kind)).collect::<Vec<_>>()
        {
            kinds.note_met(kind);
            self.histories.entry(Arc::clone(kind)).or_default().iterations = iteration - 1;
        }
        for (kind, history) in &mut self.histories {
            let mut changes = counts.remove(kind).unwrap_or_default();
            history.sites.iter().for_each(|(&site, series)| {
                *changes.entry(site).or_default() += Amount::default() - series.last()
            });
            history.record(changes.into_iter().filter(|(_, change)| change.bytes != 0));
        }
        self.held = held;
    }

    /// Takes from a process what a report may need, while it is still there.
    pub fn explain(
        &mut self,
        pid: u32,
        heap: &mut Heap,
        holdings: &mut ResourceWatcher,
        kinds: &ResourceKinds,
    ) -> Result<(), MeasureError> {
        let mut describer = Describer::default();
        let mut held = Vec::from_iter(self.held.iter().filter(|held| held.pid == pid));
        held.sort_by_key(|held| std::cmp::Reverse(held.serial));
        let histories = self.histories.iter();
        let changed_sites =
            BTreeSet::from_iter(histories.flat_map(|(kind, it)| {
                it.changed_sites().into_iter().map(move |site| (kind, site))
            }));
        for held in held {
            let (source, labels) =
                ((Some(Arc::clone(&held.kind)), held.site), Labels::of(held.labels, heap));
            if let Some((owner, true)) = &labels.owner {
                *self.outliving.entry((owner.clone(), Arc::clone(&held.kind))).or_default() += 1;
            }
            if held.is_new && changed_sites.contains(&(&held.kind, held.site)) {
                let examples = self.examples.entry(source.clone()).or_default();
                examples.extend((examples.len() < MOST_EXAMPLES).then(|| {
                    crate::report::sentences::phrases::resource(&describer.describe(held))
                }));
                self.gains.entry(source).or_default().entry(labels).or_default().bytes += 1;
            }
        }
        for (site, labels, gain) in heap.gains_by_labels()? {
            *self
                .gains
                .entry((None, site))
                .or_default()
                .entry(Labels::of([labels.owner, labels.operation], heap))
                .or_default() += gain;
        }
        let (log, is_whole) = holdings.log(pid, heap, kinds)?;
        self.log.extend(log);
        self.is_log_cut |= !is_whole;
        Ok(())
    }
}
