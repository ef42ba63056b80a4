//! Reads what a process has acquired and released in the latest iteration.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::resources::{LOG_ENTRIES, ResourceEvent};

use super::entry::ResourceEntry;
use super::watcher::ResourceWatcher;
use crate::model::error::MeasureError;
use crate::model::resource_kinds::ResourceKinds;
use crate::model::units::SiteId;
use crate::observe::heap::Heap;

pub struct Logged {
    pub nanoseconds: u64,
    pub event: ResourceEvent,
    /// For a resource: its kind, its handle, and the stack of the call.
    pub resource: Option<(Arc<str>, u64, SiteId)>,
    /// The process, and the serial of what it has acquired.
    pub acquisition: (u32, u64),
    /// The owner and the operation.
    pub labels: [Option<String>; 2],
}

impl ResourceWatcher {
    /// Lists the events between the last two looks, and returns whether the log still had them all.
    pub fn log(
        &mut self,
        pid: u32,
        heap: &mut Heap,
        kinds: &ResourceKinds,
    ) -> Result<(Vec<Logged>, bool), MeasureError> {
        let Some(log) = heap.ledger.log() else { return Ok((Vec::new(), true)) };
        let oldest = log.written.load(Acquire).saturating_sub(LOG_ENTRIES as u64);
        let latest = self.latest_log_entries.clone();
        let mut copies = Vec::new();
        for number in (latest.start.max(oldest)..latest.end).take(LOG_ENTRIES) {
            let slot = &log.entries[number as usize % LOG_ENTRIES];
            if let Some(&event) = ResourceEvent::ALL.get(slot.event.load(Relaxed) as usize) {
                copies.push((
                    slot.nanoseconds.load(Relaxed),
                    event,
                    ResourceEntry::of(&slot.record),
                ));
            }
        }
        heap.ledger.catch_up()?;
        let mut logged = Vec::new();
        for (nanoseconds, event, entry) in copies {
            let resource = match (event, self.kind_name(entry.kind, heap, kinds)) {
                (ResourceEvent::OwnerComes | ResourceEvent::OwnerGoes, _) => None,
                (_, Some(kind)) => Some((kind, entry.handle, heap.site_of_node(entry.node)?)),
                (_, None) => continue,
            };
            let labels = [entry.labels.owner, entry.labels.operation]
                .map(|id| Some(heap.ledger.label(id)?.0));
            logged.push(Logged {
                nanoseconds,
                event,
                resource,
                acquisition: (pid, entry.serial),
                labels,
            });
        }
        Ok((logged, latest.start >= oldest))
    }
}
