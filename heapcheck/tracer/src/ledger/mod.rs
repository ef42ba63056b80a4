//! The layout of a ledger: the shared memory in which one process image keeps its accounts.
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
mod page;
pub mod resources;
pub mod slot;

pub use events::{Event, EventKind, RING_EVENTS, Reader, Ring, Stamp};
pub use header::{ExitState, Handshake, Header, Pause, Reply, Section, Stage, TraceFailure};
pub use page::{Label, Launch, Module, Node, Page, PageKind, Record, Site, Text};

/// "heapck" and the layout's version. The tracer is embedded in its reader, so they always agree.
pub const MAGIC: u64 = u64::from_le_bytes(*b"heapck01");

pub const HEADER_BYTES: usize = 4096;
pub const LOG_OFFSET: usize = HEADER_BYTES + 2 * size_of::<Ring>();
pub const PAGES_OFFSET: usize = LOG_OFFSET + size_of::<resources::Log>();

/// The size of the sparse file behind a ledger. Only the pages in use take memory.
pub const CAPACITY: usize = 16 << 30;

/// A stack keeps this many of its innermost frames.
pub const MAX_FRAMES: usize = 512;

const _: () = assert!(size_of::<Header>() <= HEADER_BYTES);
