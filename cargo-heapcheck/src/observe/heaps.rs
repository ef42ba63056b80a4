//! Finds the heaps of a process's allocators, whose free space is full of stale pointers.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::ledger::Ledger;
use crate::model::graph::Node;
use crate::os::mappings::Mapping;
use crate::os::memory::{Memory, PIECE, words};

/// The alignment, and also the greatest size, of the heaps of all arenas but the first.
const HEAP_ALIGNMENT: u64 = 64 << 20;

const CHUNK_HEADER: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;

/// Returns the size of the chunk that `malloc` makes for a request.
fn chunk_size(requested: u64) -> u64 {
    (requested + 8).next_multiple_of(16).max(SMALLEST_CHUNK)
}

/// Returns the most bytes that a request can come to have. A chunk is not split if the rest would
/// be too small.
pub fn most_usable(requested: u64) -> u64 {
    chunk_size(requested) + 8
}

/// Does the same for other allocators, whose classes of size are at most a quarter apart.
pub fn most_usable_in_class(requested: u64) -> u64 {
    most_usable(requested).max(requested.saturating_add(requested / 4))
}

/// Lists a process's mappings, and tells which of them the tracer has marked as heaps.
pub fn mappings(memory: &Memory, ledger: &Ledger) -> io::Result<Vec<Mapping>> {
    let has_marks = ledger.header().has_marked_heaps.load(Relaxed) != 0;
    let mut mappings = memory.mappings()?;
    for mapping in &mut mappings {
        mapping.is_foreign_heap = has_marks && mapping.is_anonymous() && mapping.has_flag("rr");
    }
    Ok(mappings)
}

/// Whether this is the address of the chunk after a block, whose header overlaps the block's end.
pub fn is_next_chunk(block: &Node, address: u64) -> bool {
    address == block.address + chunk_size(block.size) - CHUNK_HEADER
}

/// The heaps of a process's allocators, in which nothing but a block can hold a pointer.
#[derive(Default)]
pub struct Heaps {
    main: Option<Range<u64>>,
    others: Vec<Range<u64>>,
}

impl Heaps {
    pub fn find(memory: &Memory, mappings: &[Mapping]) -> Self {
        let mut heaps = Self::default();
        for mapping in mappings {
            let Range { start, end } = mapping.range;
            if mapping.name == "[heap]" {
                // The main heap may be split into several mappings.
                heaps.main.get_or_insert(start..end).end = end;
            } else if mapping.is_anonymous() && mapping.allows('w') && mapping.is_used {
                let aligned =
                    (start.next_multiple_of(HEAP_ALIGNMENT)..end).step_by(HEAP_ALIGNMENT as usize);
                heaps.others.extend(aligned.filter_map(|start| heap_at(memory, start..end)));
            }
        }
        heaps
    }

    /// Adds the heaps of other allocators. With `owns_break`, the main heap is theirs too.
    pub fn add_foreign(&mut self, mappings: &[Mapping], owns_break: bool) {
        let is_foreign = |mapping: &&Mapping| {
            mapping.is_foreign_heap || (owns_break && mapping.name == "[heap]")
        };
        self.others.extend(mappings.iter().filter(is_foreign).map(|mapping| mapping.range.clone()));
        self.others.sort_by_key(|heap| heap.start);
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.main.iter().chain(&self.others)
    }

    /// Whether one of glibc's statics is the main arena's `last_remainder`, which glibc leaves as
    /// it is when that chunk becomes part of a block. It follows the address of the heap's last chunk.
    pub fn is_last_remainder(&self, memory: &Memory, address: u64) -> bool {
        let Some((main, top)) = self.main.as_ref().zip(memory.word(address - 8)) else {
            return false;
        };
        main.contains(&top)
            && memory.word(top + 8).is_some_and(|size| size & !0xf == main.end - top)
    }

    /// Adds the main heap's chunks that are in use to the blocks of a fork, since its parent's
    /// blocks are not in its ledger. Heaps that cannot be split into chunks are forgotten, which
    /// makes them roots.
    pub fn add_inherited(&mut self, memory: &Memory, blocks: &mut Vec<Node>) -> io::Result<()> {
        self.others.clear();
        let Some(main) = self.main.take() else { return Ok(()) };
        if let Some(mut chunks) = chunks_in_use(memory, main.clone())? {
            blocks.sort_by_key(|block| block.address);
            chunks.retain(|chunk| {
                blocks.binary_search_by_key(&chunk.address, |block| block.address).is_err()
            });
            blocks.append(&mut chunks);
            self.main = Some(main);
        }
        Ok(())
    }
}

/// Returns the heap at the start of `room`, if there is one. A heap begins with its arena's
/// address, the heap before it, its size, and how much of it is writable.
fn heap_at(memory: &Memory, room: Range<u64>) -> Option<Range<u64>> {
    let field = |index: u64| memory.word(room.start + index * 8);
    let (arena, before, size, writable) = (field(0)?, field(1)?, field(2)?, field(3)?);
    let is_heap = (1..256).contains(&(arena % HEAP_ALIGNMENT))
        && before % HEAP_ALIGNMENT == 0
        && (1..=writable).contains(&size)
        && writable <= HEAP_ALIGNMENT.min(room.end - room.start);
    is_heap.then(|| room.start..room.start + writable)
}

/// Lists the chunks of a heap that are in use. Returns `None` unless their sizes lead from its
/// start to its end.
fn chunks_in_use(memory: &Memory, heap: Range<u64>) -> io::Result<Option<Vec<Node>>> {
    const PREVIOUS_IS_IN_USE: u64 = 1;
    let mut buffer = Vec::new();
    // The addresses whose contents `buffer` has.
    let mut copied = 0..0;
    let mut chunks = Vec::new();
    let mut previous = None;
    let mut at = heap.start;
    while at + CHUNK_HEADER <= heap.end {
        if at + CHUNK_HEADER > copied.end {
            copied = at..heap.end.min(at + PIECE);
            memory.copy(copied.clone(), &mut buffer)?;
        }
        let size_field = words(&buffer[(at - copied.start) as usize..]).nth(1).unwrap_or(0);
        let size = size_field & !0xf;
        if size < SMALLEST_CHUNK || size > heap.end - at {
            return Ok(None);
        }
        if let Some(chunk) = previous
            && size_field & PREVIOUS_IS_IN_USE != 0
        {
            chunks.push(chunk);
        }
        previous = Some(Node { address: at + CHUNK_HEADER, size: size - 8, site: None });
        at += size;
    }
    Ok(Some(chunks))
}
