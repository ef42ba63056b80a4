//! Finds the block that an address lies in, in constant time.

use std::ops::Range;

use super::glibc;
use crate::model::graph::Node;

/// The addresses that one word of bits stands for, since blocks are at least 8 bytes apart.
const SPAN: u64 = 64 * 8;

/// Blocks that start further apart than this are in different regions.
const WIDEST_GAP: u64 = 64 << 10;

/// Two counts and nothing else: an `Arc` of a type without size, which its data pointer is just behind.
const BARE_COUNTS: u64 = 16;

pub struct Index {
    /// In the order of their addresses. None overlaps another.
    pub nodes: Vec<Node>,
    /// Each with its first address, and its part of `spans`.
    regions: Vec<(u64, Range<usize>)>,
    spans: Vec<Span>,
    bounds: Range<u64>,
    uses_slack: bool,
}

#[derive(Clone, Copy)]
struct Span {
    /// A bit for each block that starts here.
    starts: u64,
    /// How many start before it.
    before: u32,
}

impl Index {
    /// With `uses_slack`, a block reaches as far as the allocator may have made it.
    pub fn new(mut nodes: Vec<Node>, uses_slack: bool) -> Self {
        if !nodes.is_sorted_by(|a, b| a.address < b.address) {
            nodes.sort_by_key(|node| (node.address, u64::MAX - node.size));
        }
        // A block that has others inside is an arena, and so the allocator's.
        nodes.dedup_by(|inner, outer| {
            let is_inside =
                inner.address < (outer.address + outer.size).max(outer.address / 8 * 8 + 8);
            if is_inside {
                *outer = *inner;
            }
            is_inside
        });
        let (mut regions, mut spans) = (Vec::new(), Vec::new());
        let mut before = 0;
        for region in nodes.chunk_by(|a, b| b.address - a.address <= WIDEST_GAP) {
            let (start, first) = (region[0].address / SPAN * SPAN, spans.len());
            for node in region {
                let offset = node.address - start;
                spans.resize(first + (offset / SPAN) as usize + 1, Span { starts: 0, before });
                spans[first + (offset / SPAN) as usize].starts |= 1 << (offset % SPAN / 8);
                before += 1;
            }
            regions.push((start, first..spans.len()));
        }
        let ends = nodes.first().zip(nodes.last());
        let bounds = ends.map_or(0..0, |(first, last)| first.address..last.address + last.size + 1);
        Self { nodes, regions, spans, bounds, uses_slack }
    }

    /// The addresses at which a block may have pointers.
    pub fn extent(&self, block: usize) -> Range<u64> {
        let Node { address, size, .. } = self.nodes[block];
        let mut end = address + size;
        if self.uses_slack {
            let next = self.nodes.get(block + 1).map_or(u64::MAX, |next| next.address);
            end = next.min(address + glibc::most_usable(size));
        }
        address.next_multiple_of(8)..end.max(address.next_multiple_of(8))
    }

    /// The last block that starts at or before an address.
    #[inline]
    fn before(&self, address: u64) -> Option<usize> {
        let after = self.regions.partition_point(|(start, _)| *start <= address);
        let (start, spans) = self.regions[..after].last()?;
        let offset = (address - start).min(spans.len() as u64 * SPAN - 1);
        let span = self.spans[spans.start + (offset / SPAN) as usize];
        let here = (span.starts << (63 - offset % SPAN / 8)).count_ones();
        ((span.before + here) as usize).checked_sub(1)
    }

    /// The block that an address lies in.
    #[inline]
    pub fn containing(&self, address: u64) -> Option<usize> {
        let block = self.bounds.contains(&address).then(|| self.before(address))??;
        let node = &self.nodes[block];
        (address.wrapping_sub(node.address) < node.size).then_some(block)
    }

    /// The block that a word points to. It may have a tag in its top bits, or be rotated to make
    /// room for one, as `semver` has it.
    #[inline]
    pub fn target(&self, word: u64) -> Option<u32> {
        if word >> 48 == 0 {
            return self.plain_target(word);
        }
        let rotated = || (word >> 48 == 0x8000).then(|| self.plain_target(word << 1))?;
        self.plain_target(word << 16 >> 16).or_else(rotated)
    }

    #[inline]
    fn plain_target(&self, address: u64) -> Option<u32> {
        let block = self.bounds.contains(&address).then(|| self.before(address))??;
        let Node { address: start, size, .. } = self.nodes[block];
        let reach = size + u64::from(size == 0 || size == BARE_COUNTS);
        (address.wrapping_sub(start) < reach).then_some(block as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(blocks: &[(u64, u64)]) -> Index {
        let node = |&(address, size)| Node { address, size, site: None };
        Index::new(blocks.iter().map(node).collect(), false)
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
                blocks.iter().position(is_inside).map(|it| it as u32)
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
