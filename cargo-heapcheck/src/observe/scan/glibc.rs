//! What the scan knows of glibc's allocator, whose freed chunks are full of stale pointers.

use std::io;
use std::ops::Range;

use crate::model::graph::Node;
use crate::observe::memory::{Mapping, Memory, PIECE, words};

/// The heaps of all arenas but the first are aligned to this, their greatest size.
const HEAP_ALIGNMENT: u64 = 64 << 20;

const HEADER: u64 = 16;
const SMALLEST_CHUNK: u64 = 32;

fn chunk_size(requested: u64) -> u64 {
    (requested + 8).next_multiple_of(16).max(SMALLEST_CHUNK)
}

/// A chunk is not split if the rest would be too small.
pub fn most_usable(requested: u64) -> u64 {
    chunk_size(requested) + 8
}

/// Whether this is the address of the chunk after a block, whose header overlaps the block's end.
pub fn is_next_chunk(block: &Node, address: u64) -> bool {
    address == block.address + chunk_size(block.size) - HEADER
}

/// The memory in which nothing but blocks can hold a pointer.
#[derive(Default)]
pub struct Heaps {
    main: Option<Range<u64>>,
    others: Vec<Range<u64>>,
}

impl Heaps {
    pub fn find(memory: &Memory, mappings: &[Mapping]) -> Self {
        let main = || mappings.iter().filter(|it| it.name == "[heap]").map(|it| &it.range);
        let writable =
            mappings.iter().filter(|it| it.is_anonymous() && it.allows('w') && it.is_used);
        let other = |mapping: &Mapping| {
            let starts = mapping.range.start.next_multiple_of(HEAP_ALIGNMENT)..mapping.range.end;
            let end = mapping.range.end;
            starts
                .step_by(HEAP_ALIGNMENT as usize)
                .filter_map(move |start| heap_at(memory, start..end))
        };
        Self {
            main: main().next().zip(main().next_back()).map(|(first, last)| first.start..last.end),
            others: writable.flat_map(other).collect(),
        }
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range<u64>> {
        self.main.iter().chain(&self.others)
    }

    /// A fork has its parent's blocks, which are in no ledger of its own. This adds the main heap's
    /// chunks that are in use. Whatever cannot be taken apart like that becomes a root.
    pub fn add_inherited(&mut self, memory: &Memory, blocks: &mut Vec<Node>) -> io::Result<()> {
        self.others.clear();
        let Some(main) = self.main.take() else { return Ok(()) };
        if let Some(mut chunks) = chunks_in_use(memory, main.clone())? {
            blocks.sort_by_key(|block| block.address);
            chunks.retain(|chunk| {
                blocks.binary_search_by_key(&chunk.address, |it| it.address).is_err()
            });
            blocks.append(&mut chunks);
            self.main = Some(main);
        }
        Ok(())
    }
}

/// A heap begins with its arena's address, the heap before, its size, and how much is writable.
fn heap_at(memory: &Memory, room: Range<u64>) -> Option<Range<u64>> {
    let field = |index: u64| memory.word(room.start + index * 8);
    let (arena, before, size, writable) = (field(0)?, field(1)?, field(2)?, field(3)?);
    let is_heap = (1..256).contains(&(arena % HEAP_ALIGNMENT))
        && before % HEAP_ALIGNMENT == 0
        && (1..=writable).contains(&size)
        && writable <= HEAP_ALIGNMENT.min(room.end - room.start);
    is_heap.then(|| room.start..room.start + writable)
}

/// `None` unless the sizes lead from the start of the heap to its end.
fn chunks_in_use(memory: &Memory, heap: Range<u64>) -> io::Result<Option<Vec<Node>>> {
    const PREVIOUS_IS_IN_USE: u64 = 1;
    let (mut buffer, mut copied) = (Vec::new(), 0..0);
    let (mut chunks, mut previous, mut at) = (Vec::new(), None, heap.start);
    while at + HEADER <= heap.end {
        if at + HEADER > copied.end {
            copied = at..heap.end.min(at + PIECE);
            memory.copy(copied.clone(), &mut buffer)?;
        }
        let field = words(&buffer[(at - copied.start) as usize..]).nth(1).unwrap_or(0);
        let size = field & !0xf;
        if size < SMALLEST_CHUNK || size > heap.end - at {
            return Ok(None);
        }
        chunks.extend(previous.filter(|_| field & PREVIOUS_IS_IN_USE != 0));
        previous = Some(Node { address: at + HEADER, size: size - 8, site: None });
        at += size;
    }
    Ok(Some(chunks))
}
