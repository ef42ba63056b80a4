//! Reads the blocks, in the order of their addresses, for pointers to other blocks.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;

use super::index::Index;
use crate::os::memory::{Memory, PIECE, words};
use crate::os::parallel;

/// The number of blocks that one thread reads at a time.
const BATCH: usize = 1 << 16;

/// The most bytes between two blocks that are copied with them.
const WIDEST_GAP: u64 = 4 << 10;

/// The pointers between all blocks.
pub struct Edges {
    /// The index in `targets` at which each block's edges begin, and then the end of the last
    /// one's.
    pub starts: Vec<usize>,
    /// The block that each edge leads to.
    pub targets: Vec<u32>,
    /// The number of words that come before each edge's pointer in its block.
    pub offsets: Vec<u32>,
}

/// The pointers in a batch of consecutive blocks.
struct BatchEdges {
    /// The index of its first block.
    first: usize,
    /// The number of edges of each block.
    counts: Vec<u32>,
    targets: Vec<u32>,
    offsets: Vec<u32>,
}

/// Reads every block for pointers, on all processors.
pub fn find(memory: &Memory, index: &Index) -> io::Result<Edges> {
    let blocks = index.nodes.len();
    let mut batches =
        Vec::from_iter((0..blocks).step_by(BATCH).map(|first| first..blocks.min(first + BATCH)));
    // The largest go first, so that no thread is left alone with a huge table at the end.
    batches.sort_by_cached_key(|batch| {
        Reverse(index.nodes[batch.clone()].iter().map(|node| node.size).sum::<u64>())
    });
    let read = |batch: &Range<usize>| Ok(read_batch(memory, index, batch.clone())?);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut found = parallel::map(&batches, threads, read).map_err(io::Error::other)?;
    found.sort_by_key(|batch| batch.first);
    let mut edges =
        Edges { starts: Vec::with_capacity(blocks + 1), targets: Vec::new(), offsets: Vec::new() };
    for batch in found {
        let mut next = edges.targets.len();
        for count in batch.counts {
            edges.starts.push(next);
            next += count as usize;
        }
        edges.targets.extend(batch.targets);
        edges.offsets.extend(batch.offsets);
    }
    edges.starts.push(edges.targets.len());
    Ok(edges)
}

fn read_batch(memory: &Memory, index: &Index, blocks: Range<usize>) -> io::Result<BatchEdges> {
    let mut counts = Vec::with_capacity(blocks.len());
    let (mut targets, mut offsets) = (Vec::new(), Vec::new());
    let mut buffer = Vec::new();
    // The addresses whose contents `buffer` has.
    let mut copied = 0..0;
    for block in blocks.clone() {
        let extent = index.extent(block);
        let before = targets.len();
        let first = extent.start;
        let mut search = |address: u64, bytes: &[u8]| {
            for (offset, word) in ((address - first) / 8..).zip(words(bytes)) {
                if let Some(target) = index.target(word) {
                    targets.push(target);
                    offsets.push(offset as u32);
                }
            }
        };
        if extent.end - extent.start > PIECE {
            for piece in memory.used_pieces(extent) {
                memory.copy(piece.clone(), &mut buffer)?;
                search(piece.start, &buffer);
            }
            copied = 0..0;
        } else {
            if extent.end > copied.end {
                copied = neighbourhood(index, block..blocks.end);
                memory.copy(copied.clone(), &mut buffer)?;
            }
            let start = (extent.start - copied.start) as usize;
            let end = (extent.end - copied.start) as usize;
            search(first, &buffer[start..end]);
        }
        counts.push((targets.len() - before) as u32);
    }
    Ok(BatchEdges { first: blocks.start, counts, targets, offsets })
}

/// Returns the addresses of the first of the blocks, and of those after it that lie close enough to
/// be read with it.
fn neighbourhood(index: &Index, blocks: Range<usize>) -> Range<u64> {
    let mut range = index.extent(blocks.start);
    for next in blocks.map(|block| index.extent(block)) {
        if next.start > range.end + WIDEST_GAP || next.end - range.start > PIECE {
            break;
        }
        range.end = next.end;
    }
    range
}
