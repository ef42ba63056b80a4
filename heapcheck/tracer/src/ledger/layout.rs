//! The sizes and offsets of a ledger's parts.

use super::events::Ring;
use super::header::Header;
use super::resources::Log;

/// The first word of a ledger: "heapck" and the layout's version. The tracer is embedded in its
/// reader, so the two always agree.
pub const MAGIC: u64 = u64::from_le_bytes(*b"heapck01");

/// The size of the largest page of memory that a kernel for this processor may have.
pub const LARGEST_PAGE: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };

/// The space for the [`Header`]. The two rings follow it.
pub const HEADER_BYTES: usize = LARGEST_PAGE;

/// The offset of the resources' [`Log`].
pub const LOG_OFFSET: usize = HEADER_BYTES + 2 * size_of::<Ring>();

/// The offset of the first page.
pub const PAGES_OFFSET: usize = (LOG_OFFSET + size_of::<Log>()).next_multiple_of(LARGEST_PAGE);

/// The size of the sparse file behind a ledger. Only the pages in use take memory.
pub const CAPACITY: usize = 16 << 30;

/// The greatest depth of a stack. A deeper one keeps its innermost frames.
pub const MAX_FRAMES: usize = 512;

const _: () = assert!(size_of::<Header>() <= HEADER_BYTES);
