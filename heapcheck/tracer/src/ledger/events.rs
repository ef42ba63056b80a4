//! The rings of timestamped events. Each is off, and takes no memory, unless the command asks for
//! it.

use core::sync::atomic::{AtomicU32, AtomicU64};

/// A ring's length. When it is full, the process waits for the command: no event is dropped.
pub const RING_EVENTS: usize = 1 << 16;

/// The part of the command that reads a ring. Each has a ring of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// Reads the events of the iterations that it asks for, to find peaks.
    Judge = 0,
    /// Reads all events, from the start of the process to its end.
    Recorder = 1,
}

/// A queue of events that many threads write and the command reads.
#[repr(C, align(4096))]
pub struct Ring {
    /// The number of events that the process has begun to write.
    pub written: Cursor,
    /// The number of events that the command has read.
    pub read: Cursor,
    /// Whether the command wants no more events.
    pub declined: Cursor,
    pub hold: Hold,
    pub events: [Event; RING_EVENTS],
}

/// The command's request to hold a thread in the middle of an iteration, so that it can be scanned.
#[repr(C, align(128))]
pub struct Hold {
    /// The next thread to allocate or release is held once `written` has reached this. 0 is never.
    pub from: AtomicU64,
    /// Unless this is 0, only the release of a block of this size is held.
    pub size: AtomicU64,
    /// The number of such releases that are still to pass first.
    pub skipped: AtomicU64,
    /// A [`HoldCause`] from when a thread is held until the command lets it go on, and otherwise 0.
    pub cause: AtomicU32,
}

/// Why a thread is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum HoldCause {
    /// It has come to the point that the command has asked for.
    Asked = 1,
    /// It is about to shut an async runtime down.
    Shutdown = 2,
    /// It is about to send a signal that ends a process.
    Signal = 3,
}

/// A counter that shares its cache lines with nothing else.
#[repr(C, align(128))]
pub struct Cursor(pub AtomicU64);

/// One entry of a ring.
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

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EventKind {
    Acquired = 1,
    Released = 2,
    /// `realloc` released the block. The same thread's next [`EventKind::Acquired`] is the new one.
    Moving = 3,
    /// The program asks for a snapshot. The address is the id of its [`super::Label`].
    Snapshot = 4,
    Exiting = 5,
    /// A descriptor or a thread is held now. The site is its stack's node, and the size is its kind.
    Opened = 6,
    /// It has been released. The fields are those of its [`EventKind::Opened`].
    Closed = 7,
}

/// The word that marks an event as finished, and says what kind it is and which thread wrote it.
///
/// ```text
/// | thread id (24 bits) | lap of the ring (4) | kind (4) |
/// ```
/// The lap tells a finished event from the one that it replaces.
#[derive(Clone, Copy)]
pub struct Stamp(pub u32);

impl Stamp {
    /// Makes the stamp for the event with the number `sequence`.
    pub fn new(sequence: u64, kind: EventKind, thread: u32) -> Self {
        Self(thread << 8 | Self::lap(sequence) << 4 | kind as u32)
    }

    #[inline]
    fn lap(sequence: u64) -> u32 {
        (sequence / RING_EVENTS as u64) as u32 & 0xf
    }

    /// Returns the kind of the event with the number `sequence`, or `None` if it is not finished.
    #[inline]
    pub fn kind(self, sequence: u64) -> Option<EventKind> {
        use EventKind::{Acquired, Closed, Exiting, Moving, Opened, Released, Snapshot};
        if self.0 >> 4 & 0xf != Self::lap(sequence) {
            return None;
        }
        let index = (self.0 as usize & 0xf).wrapping_sub(1);
        [Acquired, Released, Moving, Snapshot, Exiting, Opened, Closed].get(index).copied()
    }

    /// Returns the kernel's id of the thread that wrote the event.
    #[inline]
    pub fn thread(self) -> u32 {
        self.0 >> 8
    }
}
