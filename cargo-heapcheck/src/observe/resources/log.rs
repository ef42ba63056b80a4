//! What a process has acquired and released in the latest iteration.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::resources::{LOG_ENTRIES, ResourceEvent};

use super::{Record, ResourceWatcher};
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
    /// Also tells whether that is all of it.
    pub fn log(
        &mut self,
        pid: u32,
        heap: &mut Heap,
        kinds: &ResourceKinds,
    ) -> Result<(Vec<Logged>, bool), MeasureError> {
        let Some(log) = heap.ledger.log() else { return Ok((Vec::new(), true)) };
        let oldest = log.written.load(Acquire).saturating_sub(LOG_ENTRIES as u64);
        let numbers = (self.latest.start.max(oldest)..self.latest.end).take(LOG_ENTRIES);
        let entries = numbers.map(|number| &log.entries[number as usize % LOG_ENTRIES]);
        let entries = Vec::from_iter(entries.filter_map(|entry| {
            Some((
                entry.nanoseconds.load(Relaxed),
                *ResourceEvent::ALL.get(entry.event.load(Relaxed) as usize)?,
                Record::of(&entry.record),
            ))
        }));
        heap.ledger.catch_up()?;
        let mut logged = Vec::new();
        for (nanoseconds, event, record) in entries {
            let resource = match (event, self.name(record.kind, heap, kinds)) {
                (ResourceEvent::OwnerComes | ResourceEvent::OwnerGoes, _) => None,
                (_, Some(kind)) => Some((kind, record.handle, heap.site_of_node(record.node)?)),
                (_, None) => continue,
            };
            let labels = record.labels.map(|id| Some(heap.ledger.label(id)?.0));
            logged.push(Logged {
                nanoseconds,
                event,
                resource,
                acquisition: (pid, record.serial),
                labels,
            });
        }
        Ok((logged, self.latest.start >= oldest))
    }
}
