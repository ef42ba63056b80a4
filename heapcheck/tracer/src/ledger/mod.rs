//! The layout of a ledger: the shared memory in which one process image describes its allocations.
//!
//! ```text
//! 0             HEADER_BYTES         PAGES_OFFSET
//! | Header      | two Rings, Log     | Page 0 | Page 1 | …
//! ```
//!
//! Pages are appended and never reused. Each says what it holds, so a new kind of record, or a new
//! column for the blocks at the same base address, is a new [`PageKind`] and moves nothing.
//! Every field is an atomic, because the command reads while the process writes, and every record
//! is complete before it is counted, so a ledger is valid whenever the process is killed.

mod events;
mod header;
mod layout;
mod page;
pub mod resources;
pub mod slot;

pub use events::{Event, EventKind, HoldCause, RING_EVENTS, Reader, Ring, Stamp};
pub use header::{
    ExitState, Handshake, Header, MOVING_FLAGS, Occasion, Pause, Reply, Section, Stage,
    TraceFailure,
};
pub use layout::{
    CAPACITY, HEADER_BYTES, LARGEST_PAGE, LOG_OFFSET, MAGIC, MAX_FRAMES, PAGES_OFFSET,
};
pub use page::{Label, Launch, Module, Node, Page, PageKind, Record, Site, Text};
