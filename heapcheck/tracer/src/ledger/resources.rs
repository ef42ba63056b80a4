//! What a process holds other than blocks, and a log of how that came and went.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{PageKind, Record};

/// Kinds of resource. After these come the declared ones, in their order.
pub const FDS: u32 = 0;
pub const THREADS: u32 = 1;
pub const CHILDREN: u32 = 2;
pub const MAPPINGS: u32 = 3;

/// Marks a kind that the program has named itself. The rest is the id of its [`super::Label`].
pub const NAMED: u32 = 1 << 31;

/// A thread's [`ResourceRecord::extent`] once nothing is going to join it.
pub const DETACHED: u64 = 1;

/// One resource. Unlike other records, these are reused.
#[repr(C)]
pub struct ResourceRecord {
    /// Counts the process's acquisitions. 0 if the record is free.
    pub serial: AtomicU64,
    pub handle: AtomicU64,
    /// A mapping's length, a declared resource's parent, or [`DETACHED`].
    pub extent: AtomicU64,
    pub kind: AtomicU32,
    /// The innermost frame of the stack that acquired it.
    pub node: AtomicU32,
    /// Ids of labels, or 0.
    pub owner: AtomicU32,
    pub operation: AtomicU32,
}

// SAFETY: only atomic integers.
unsafe impl Record for ResourceRecord {
    const KIND: PageKind = PageKind::Resources;
}

pub const LOG_ENTRIES: usize = 4096;

/// The latest entries. Older ones are overwritten.
#[repr(C, align(4096))]
pub struct Log {
    pub written: AtomicU64,
    pub entries: [Entry; LOG_ENTRIES],
}

#[repr(C)]
pub struct Entry {
    /// `CLOCK_MONOTONIC`.
    pub nanoseconds: AtomicU64,
    /// A [`ResourceEvent`].
    pub event: AtomicU32,
    /// For a release, the stack is the one that released it.
    pub record: ResourceRecord,
}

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
