//! The rings of timestamped events. Each is off, and takes no memory, unless the command asks for it.

use core::sync::atomic::{AtomicU32, AtomicU64};

/// A ring's length. When it is full, the process waits for the command: no event is dropped.
pub const RING_EVENTS: usize = 1 << 16;

/// Who reads a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// For peaks, in the iterations that it asks for.
    Judge = 0,
    /// From the start of the process to its end.
    Recorder = 1,
}

#[repr(C, align(4096))]
pub struct Ring {
    /// Events claimed by the process.
    pub written: Cursor,
    /// Events taken by the command.
    pub read: Cursor,
    /// Not 0 if the command wants no more.
    pub declined: Cursor,
    pub events: [Event; RING_EVENTS],
}

/// In cache lines of its own.
#[repr(C, align(128))]
pub struct Cursor(pub AtomicU64);

#[repr(C)]
pub struct Event {
    /// A [`Stamp`], written last.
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
    /// Released by `realloc`. The same thread's next [`EventKind::Acquired`] is where it went.
    Moving = 3,
    /// The program asks for a snapshot. The address is the id of its [`super::Label`].
    Snapshot = 4,
    Exiting = 5,
}

/// ```text
/// | thread id (24 bits) | lap of the ring (4) | kind (4) |
/// ```
/// The lap tells a finished event from the one that it replaces.
#[derive(Clone, Copy)]
pub struct Stamp(pub u32);

impl Stamp {
    pub fn new(sequence: u64, kind: EventKind, thread: u32) -> Self {
        Self(thread << 8 | Self::lap(sequence) << 4 | kind as u32)
    }

    fn lap(sequence: u64) -> u32 {
        (sequence / RING_EVENTS as u64) as u32 & 0xf
    }

    /// `None` if the event with this number is not finished.
    #[inline]
    pub fn kind(self, sequence: u64) -> Option<EventKind> {
        use EventKind::{Acquired, Exiting, Moving, Released, Snapshot};
        let kind = [Acquired, Released, Moving, Snapshot, Exiting]
            .get((self.0 as usize & 0xf).wrapping_sub(1));
        kind.copied().filter(|_| self.0 >> 4 & 0xf == Self::lap(sequence))
    }

    pub fn thread(self) -> u32 {
        self.0 >> 8
    }
}
