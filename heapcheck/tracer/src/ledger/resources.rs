//! The resources that a process holds other than blocks, and a log of acquisitions and releases.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::page::{PageKind, Record};

/// The kind of a file descriptor.
pub const FDS: u32 = 0;
/// The kind of a thread.
pub const THREADS: u32 = 1;
/// The kind of a child process.
pub const CHILDREN: u32 = 2;
/// The kind of a mapping. The declared kinds follow it, in their order.
pub const MAPPINGS: u32 = 3;

/// The bit that marks a kind which the program has named. The other bits are the id of its
/// [`super::Label`].
pub const NAMED: u32 = 1 << 31;

/// A thread's [`ResourceRecord::extent`] once nothing is going to join it.
pub const DETACHED: u64 = 1;

/// A resource that the process holds. Unlike other records, these are reused.
#[repr(C)]
pub struct ResourceRecord {
    /// The number of the acquisition within the process, from 1, or 0 if the record is free.
    pub serial: AtomicU64,
    pub handle: AtomicU64,
    /// A mapping's length, a declared resource's parent, or [`DETACHED`].
    pub extent: AtomicU64,
    pub kind: AtomicU32,
    /// The innermost frame of the stack that acquired it.
    pub node: AtomicU32,
    /// The id of the owner's label, or 0.
    pub owner: AtomicU32,
    /// The id of the operation's label, or 0.
    pub operation: AtomicU32,
}

// SAFETY: the fields are atomic integers of at most 8 bytes.
unsafe impl Record for ResourceRecord {
    const KIND: PageKind = PageKind::Resources;
}

/// The number of entries that the [`Log`] keeps.
pub const LOG_ENTRIES: usize = 4096;

/// A ring of the latest resource events. Older ones are overwritten.
#[repr(C, align(4096))]
pub struct Log {
    pub written: AtomicU64,
    pub entries: [Entry; LOG_ENTRIES],
}

/// One event in the [`Log`].
#[repr(C)]
pub struct Entry {
    /// The time of the event, by `CLOCK_MONOTONIC`.
    pub nanoseconds: AtomicU64,
    /// A [`ResourceEvent`].
    pub event: AtomicU32,
    /// The resource. For a release, its stack is the one that released it.
    pub record: ResourceRecord,
}

/// What an [`Entry`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum ResourceEvent {
    Acquire,
    Release,
    OwnerComes,
    OwnerGoes,
}

impl ResourceEvent {
    pub const ALL: [Self; 4] = [Self::Acquire, Self::Release, Self::OwnerComes, Self::OwnerGoes];
}
