//! The ring of timestamped events. It is off, and takes no memory, unless the command asks for it.

use core::sync::atomic::{AtomicU32, AtomicU64};

/// The ring's length. When it is full, the process waits for the command: no event is dropped.
pub const RING_EVENTS: usize = 1 << 15;

#[repr(C)]
pub struct Event {
    /// [`Event::stamp`], written last.
    pub stamp: AtomicU32,
    pub site: AtomicU32,
    pub address: AtomicU64,
    pub size: AtomicU64,
    /// `CLOCK_MONOTONIC`, which orders the events of different processes.
    pub nanoseconds: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EventKind {
    Acquired = 1,
    Released = 2,
}

impl Event {
    /// The kind, and the lap of the ring, which tells a finished event from the one it replaces.
    pub fn stamp(sequence: u64, kind: EventKind) -> u32 {
        ((sequence / RING_EVENTS as u64) as u32) << 4 | kind as u32
    }
}
