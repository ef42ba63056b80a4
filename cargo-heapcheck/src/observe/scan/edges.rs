//! Reads the blocks, in the order of their addresses, for pointers to other blocks.

use std::io;
use std::ops::Range;

use super::index::Index;
use crate::observe::memory::{Memory, PAGE, PIECE, words};
use crate::os::parallel;

/// The blocks that one thread takes at a time.
const SHARE: usize = 1 << 16;

/// Where each block's edges begin, with the end of the last, and the blocks that they lead to.
pub fn find(memory: &Memory, index: &Index) -> io::Result<(Vec<usize>, Vec<u32>)> {
    let count = index.nodes.len();
    let shares =
        Vec::from_iter((0..count).step_by(SHARE).map(|first| first..count.min(first + SHARE)));
    let read = |share: &Range<usize>| Ok(read_share(memory, index, share.clone())?);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (mut first_edges, mut edges) = (Vec::with_capacity(count + 1), Vec::new());
    for (counts, targets) in parallel::map(&shares, threads, read).map_err(io::Error::other)? {
        let mut next = edges.len();
        for count in counts {
            first_edges.push(next);
            next += count as usize;
        }
        edges.extend(targets);
    }
    first_edges.push(edges.len());
    Ok((first_edges, edges))
}

/// How many edges each block has, and their targets.
fn read_share(
    memory: &Memory,
    index: &Index,
    blocks: Range<usize>,
) -> io::Result<(Vec<u32>, Vec<u32>)> {
    let (mut counts, mut targets) = (Vec::with_capacity(blocks.len()), Vec::new());
    let (mut buffer, mut copied) = (Vec::new(), 0..0);
    for block in blocks.clone() {
        let (extent, before) = (index.extent(block), targets.len());
        let mut look =
            |bytes: &[u8]| targets.extend(words(bytes).filter_map(|word| index.target(word)));
        if extent.end - extent.start > PIECE {
            for piece in memory.used_pieces(extent) {
                memory.copy(piece, &mut buffer)?;
                look(&buffer);
            }
            copied = 0..0;
        } else {
            if extent.end > copied.end {
                copied = neighbourhood(index, block..blocks.end);
                memory.copy(copied.clone(), &mut buffer)?;
            }
            look(
                &buffer
                    [(extent.start - copied.start) as usize..(extent.end - copied.start) as usize],
            );
        }
        counts.push((targets.len() - before) as u32);
    }
    Ok((counts, targets))
}

/// The first of the blocks, and those after it that are worth reading in the same go.
fn neighbourhood(index: &Index, blocks: Range<usize>) -> Range<u64> {
    let mut range = index.extent(blocks.start);
    for next in blocks.map(|block| index.extent(block)) {
        if next.start > range.end + PAGE || next.end - range.start > PIECE {
            break;
        }
        range.end = next.end;
    }
    range
}
