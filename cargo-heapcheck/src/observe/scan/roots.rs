//! Finds the pointers to blocks that lie outside the heap.

use std::io;
use std::ops::Range;

use super::address_space::AddressSpace;
use super::holders::{Holder, Holders};
use super::index::Index;
use super::{stacks, thread_locals};
use crate::model::graph::Root;
use crate::observe::heaps;
use crate::observe::origin::LIBC_PREFIX;
use crate::observe::symbols::Symbols;
use crate::os::mappings::Mapping;
use crate::os::memory::words;

/// Searches the registers and the mappings of a stopped process for roots.
pub fn find(space: &AddressSpace, index: &Index, symbols: &Symbols) -> io::Result<Vec<Root>> {
    let placements = thread_locals::placements(space).unwrap_or_default();
    let thread_locals = thread_locals::blocks(space, &placements);
    let mut finder = RootFinder {
        space,
        index,
        libc: space.modules.named(LIBC_PREFIX).map_or(0..0, |libc| libc.range.clone()),
        holders: Holders::new(space, &thread_locals, symbols),
        placements,
        roots: Vec::new(),
    };
    for thread in space.threads {
        for block in thread.registers.iter().filter_map(|&word| index.target(word)) {
            finder.add(Holder::Register, 0, block);
        }
    }
    let mut below = None;
    for mapping in space.mappings {
        if may_hold_pointers(mapping) {
            finder.search_mapping(mapping, below)?;
        }
        below = Some(mapping);
    }
    // The thread-locals of a library that was loaded later are themselves in a block of the heap.
    for block in &thread_locals {
        if index.containing(block.range.start).is_some() {
            finder.search(block.range.clone(), |_| true, None)?;
        }
    }
    Ok(finder.roots)
}

fn may_hold_pointers(mapping: &Mapping) -> bool {
    let is_device = mapping.has_flag("io") || mapping.has_flag("pf");
    let was_written = mapping.allows('w') || mapping.is_anonymous();
    mapping.is_used && mapping.allows('r') && was_written && !mapping.is_tracers() && !is_device
}

struct RootFinder<'a> {
    space: &'a AddressSpace<'a>,
    index: &'a Index,
    /// The addresses at which glibc is loaded.
    libc: Range<u64>,
    holders: Holders<'a>,
    placements: Vec<thread_locals::Placement<'a>>,
    roots: Vec<Root>,
}

impl<'a> RootFinder<'a> {
    /// Searches a mapping, apart from its stale stack and thread-locals, glibc's heaps and the blocks in it.
    fn search_mapping(&mut self, mapping: &'a Mapping, below: Option<&Mapping>) -> io::Result<()> {
        let Range { mut start, end } = mapping.range;
        let mut stale = Vec::new();
        if let Some(stack) = stacks::find(self.space, self.index, mapping, below)? {
            if let Some((ended, other)) = stack.ended_thread.zip(self.space.threads.first()) {
                let pointer = ended + other.pointer.wrapping_sub(other.descriptor);
                stale.extend(self.placements.iter().filter_map(|module| module.beside(pointer)));
            }
            start = stack.live_from;
            self.holders.ended_thread = stack.ended_thread;
        }
        let index = self.index;
        let may_be_root = |address| {
            index.containing(address).is_none()
                && !stale.iter().any(|block| block.contains(&address))
        };
        for heap in self.space.heaps.ranges() {
            if heap.start < end && mapping.range.start < heap.end {
                self.search(start..heap.start.max(start), may_be_root, Some(mapping))?;
                start = heap.end.clamp(start, end);
            }
        }
        self.search(start..end, may_be_root, Some(mapping))
    }

    /// Adds the pointers to blocks in a range, at the addresses that `may_be_root` accepts.
    fn search(
        &mut self,
        range: Range<u64>,
        may_be_root: impl Fn(u64) -> bool,
        mapping: Option<&'a Mapping>,
    ) -> io::Result<()> {
        let (memory, index) = (self.space.memory, self.index);
        let aligned = range.start.next_multiple_of(8).min(range.end)..range.end;
        let mut buffer = Vec::new();
        for piece in memory.used_pieces(aligned) {
            // A piece that lies wholly within one block need not be read.
            if !may_be_root(piece.start)
                && index
                    .containing(piece.start)
                    .is_some_and(|block| index.containing(piece.end - 1) == Some(block))
            {
                continue;
            }
            memory.copy(piece.clone(), &mut buffer)?;
            for (address, word) in (piece.start..).step_by(8).zip(words(&buffer)) {
                if let Some(block) = index.target(word)
                    && may_be_root(address)
                    && !self.is_arenas_pointer(address, word, block)
                {
                    let holder = self.holders.at(address, mapping);
                    self.add(holder, address, block);
                }
            }
        }
        Ok(())
    }

    /// Whether a word is a pointer of the main arena, one of glibc's statics, to a chunk that
    /// follows a block or has become part of one.
    fn is_arenas_pointer(&self, address: u64, word: u64, block: u32) -> bool {
        self.libc.contains(&address)
            && (heaps::is_next_chunk(&self.index.nodes[block as usize], word)
                || self.space.heaps.is_last_remainder(self.space.memory, address))
    }

    fn add(&mut self, holder: Holder<'a>, address: u64, block: u32) {
        self.roots.push(self.holders.root(holder, address, block));
    }
}
