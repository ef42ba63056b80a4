//! Copies a resource's record out of a ledger, where the process may change it at any moment.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::resources::ResourceRecord;

use crate::observe::ledger::LabelIds;
use crate::os::arch::thread_descriptor;
use crate::os::memory::Memory;

/// A copy of a [`ResourceRecord`], whose fields it has.
#[derive(Clone, Copy)]
pub struct ResourceEntry {
    pub kind: u32,
    pub serial: u64,
    pub handle: u64,
    pub extent: u64,
    pub node: u32,
    pub labels: LabelIds,
}

impl ResourceEntry {
    pub fn of(record: &ResourceRecord) -> Self {
        Self {
            serial: record.serial.load(Acquire),
            kind: record.kind.load(Relaxed),
            handle: record.handle.load(Relaxed),
            extent: record.extent.load(Relaxed),
            node: record.node.load(Relaxed),
            labels: LabelIds {
                owner: record.owner.load(Relaxed),
                operation: record.operation.load(Relaxed),
            },
        }
    }

    /// Makes an entry for a resource that the kernel lists, and that the tracer has no record of.
    pub fn untraced(kind: u32, handle: u64) -> Self {
        Self { kind, serial: 0, handle, extent: 0, node: 0, labels: LabelIds::default() }
    }
}

/// Reads the kernel's id for a thread from its `pthread_t`. The id is 0 once the thread has ended.
pub fn thread_id(memory: &Memory, handle: u64) -> Option<u32> {
    Some(memory.word(handle.wrapping_add(thread_descriptor::ID_OFFSET))? as u32)
}
