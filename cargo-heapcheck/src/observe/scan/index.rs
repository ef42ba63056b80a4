//! Finds the block that an address lies in, in constant time.

use std::ops::Range;

use crate::model::graph::Node;

/// The number of addresses that one word of bits stands for. Most blocks are at least 8 bytes apart.
const SPAN: u64 = 64 * 8;

/// The greatest distance between the starts of two neighbouring blocks in one region.
const WIDEST_GAP: u64 = 64 << 10;

/// The size of an `Arc` of a zero-sized type. It has only its two counts, so its data pointer is
/// just past its end.
const BARE_COUNTS: u64 = 16;

/// The blocks of a process, with a bitmap of the addresses at which they start.
pub struct Index {
    /// The blocks, in the order of their addresses. None overlaps another.
    pub nodes: Vec<Node>,
    regions: Vec<Region>,
    spans: Vec<Span>,
    /// The addresses outside which no word points to a block.
    bounds: Range<u64>,
    usable: Option<fn(u64) -> u64>,
    /// Whether some blocks start off a multiple of 8, so that the bitmap cannot tell them apart.
    is_packed: bool,
}

/// A run of blocks without a wide gap between them.
struct Region {
    /// The address at which its first span begins.
    start: u64,
    /// Its part of the index's spans.
    spans: Range<usize>,
}

/// The blocks that start within [`SPAN`] consecutive addresses.
#[derive(Clone, Copy)]
struct Span {
    /// One bit for each 8 bytes, which is set where a block starts.
    starts: u64,
    /// The number of blocks that start before this span.
    before: u32,
}

impl Index {
    /// Indexes blocks. A block is searched as far as `usable` says of its size, if that is given.
    pub fn new(mut nodes: Vec<Node>, usable: Option<fn(u64) -> u64>) -> Self {
        if !nodes.is_sorted_by(|node, next| node.address < next.address) {
            nodes.sort_by_key(|node| (node.address, u64::MAX - node.size));
        }
        // A block that has others inside is an allocator's arena, so the inner ones replace it.
        nodes.dedup_by(|inner, outer| {
            let is_inside = inner.address < outer.address + outer.size.max(1);
            if is_inside {
                *outer = *inner;
            }
            is_inside
        });
        let mut regions = Vec::new();
        let mut spans = Vec::new();
        let mut before = 0;
        for region in nodes.chunk_by(|node, next| next.address - node.address <= WIDEST_GAP) {
            let start = region[0].address / SPAN * SPAN;
            let first = spans.len();
            for node in region {
                let offset = node.address - start;
                spans.resize(first + (offset / SPAN) as usize + 1, Span { starts: 0, before });
                spans[first + (offset / SPAN) as usize].starts |= 1 << (offset % SPAN / 8);
                before += 1;
            }
            regions.push(Region { start, spans: first..spans.len() });
        }
        let ends = nodes.first().zip(nodes.last());
        let bounds = ends.map_or(0..0, |(first, last)| first.address..last.address + last.size + 1);
        let is_packed = nodes.iter().any(|node| node.address % 8 != 0);
        Self { nodes, regions, spans, bounds, usable, is_packed }
    }

    /// Returns the addresses at which a block may have pointers.
    pub fn extent(&self, block: usize) -> Range<u64> {
        let Node { address, size, .. } = self.nodes[block];
        let mut end = address + size;
        if let Some(usable) = self.usable {
            let next = self.nodes.get(block + 1).map_or(u64::MAX, |next| next.address);
            end = next.min(address + usable(size));
        }
        address.next_multiple_of(8)..end.max(address.next_multiple_of(8))
    }

    /// Returns the last block that starts at or before an address.
    #[inline]
    fn last_at_or_before(&self, address: u64) -> Option<usize> {
        if self.is_packed {
            return self.nodes.partition_point(|node| node.address <= address).checked_sub(1);
        }
        let after = self.regions.partition_point(|region| region.start <= address);
        let Region { start, spans } = self.regions[..after].last()?;
        let offset = (address - start).min(spans.len() as u64 * SPAN - 1);
        let span = self.spans[spans.start + (offset / SPAN) as usize];
        let here = (span.starts << (63 - offset % SPAN / 8)).count_ones();
        ((span.before + here) as usize).checked_sub(1)
    }

    /// Returns the block that an address lies in.
    #[inline]
    pub fn containing(&self, address: u64) -> Option<usize> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let block = self.last_at_or_before(address)?;
        let node = &self.nodes[block];
        (address.wrapping_sub(node.address) < node.size).then_some(block)
    }

    /// Returns the block that a word points to. The word may have a tag in its top bits, or be
    /// rotated to make room for one, as in `semver`.
    #[inline]
    pub fn target(&self, word: u64) -> Option<u32> {
        if word >> 48 == 0 {
            return self.plain_target(word);
        }
        let untagged = self.plain_target(word << 16 >> 16);
        if untagged.is_none() && word >> 48 == 0x8000 {
            return self.plain_target(word << 1);
        }
        untagged
    }

    /// Returns the block that an address points to. For a block without data, its end counts too.
    #[inline]
    fn plain_target(&self, address: u64) -> Option<u32> {
        if !self.bounds.contains(&address) {
            return None;
        }
        let block = self.last_at_or_before(address)?;
        let Node { address: start, size, .. } = self.nodes[block];
        let counts_end = size == 0 || size == BARE_COUNTS;
        (address.wrapping_sub(start) < size + u64::from(counts_end)).then_some(block as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(blocks: &[(u64, u64)]) -> Index {
        let node = |&(address, size)| Node { address, size, site: None };
        Index::new(blocks.iter().map(node).collect(), None)
    }

    #[test]
    fn every_address_is_found_as_a_search_would_find_it() {
        let blocks = [
            (0x1000, 8),
            (0x1008, 0),
            (0x11f8, 24),
            (0x1400, 200_000),
            (0x4_0000, 40),
            (0x4_0400, 1),
        ];
        let index = index(&blocks);
        for address in 0..0x4_1000 {
            let is_inside =
                |&(start, size): &(u64, u64)| (start..start + size.max(1)).contains(&address);
            assert_eq!(
                index.target(address),
                blocks.iter().position(is_inside).map(|block| block as u32)
            );
        }
    }

    #[test]
    fn disguised_pointers_and_one_behind_bare_counts_are_pointers() {
        let index = index(&[(0x7f00_0000_1000, 16), (0x7f00_0000_2000, 32)]);
        assert_eq!(index.target(0x7f00_0000_1010), Some(0));
        assert_eq!(index.target(0x7f00_0000_2020), None);
        assert_eq!(index.target(0xfff9_7f00_0000_2000), Some(1));
        assert_eq!(index.target(0x7f00_0000_2001_u64.rotate_right(1)), Some(1));
    }

    #[test]
    fn an_arena_gives_way_to_the_blocks_inside() {
        let index = index(&[(0x1000, 8), (0x1100, 8), (0x1000, 4096)]);
        assert_eq!(Vec::from_iter(index.nodes.iter().map(|node| node.size)), [8, 8]);
    }
}
