//! Finds each module's block of thread-locals in each thread, as a debugger does.

use std::ops::Range;

use super::address_space::AddressSpace;
use crate::observe::binary::Binary;
use crate::observe::origin::{LIBC_PREFIX, LOADER_PREFIX, PTHREAD_PREFIX};
use crate::os::arch::{self, DTV_OFFSET};
use crate::os::memory::Memory;

/// The most entries that are read from the loader's list, which may be damaged.
const MOST_MODULES: usize = 1 << 16;

/// The size of an entry in a thread's table of blocks, the DTV. It begins with the block's address.
const DTV_ENTRY_BYTES: u64 = 16;

/// The offset in `r_debug` of the first `link_map`.
const FIRST_MAP_OFFSET: u64 = 8;

/// The offset in a `link_map` of the address of the module's dynamic section.
const DYNAMIC_SECTION_OFFSET: u64 = 16;

/// The offset in a `link_map` of the next one.
const NEXT_MAP_OFFSET: u64 = 24;

/// The thread-locals of one module in one thread.
pub struct ThreadLocalBlock<'a> {
    pub range: Range<u64>,
    pub binary: &'a Binary,
}

/// Where each thread has the thread-locals of one module.
pub struct Placement<'a> {
    binary: &'a Binary,
    /// The block's index in the thread's DTV.
    index: u64,
    /// Its distance from the thread pointer, if it lies beside that. The DTV need not have it then.
    offset: Option<u64>,
}

impl Placement<'_> {
    /// Returns the addresses of the block, if it lies beside a thread pointer.
    pub fn beside(&self, thread_pointer: u64) -> Option<Range<u64>> {
        self.starting_at(arch::static_block(thread_pointer, self.offset?))
    }

    fn in_dtv(&self, thread_pointer: u64, memory: &Memory) -> Option<Range<u64>> {
        let dtv = memory.word(thread_pointer.wrapping_add(DTV_OFFSET))?;
        // The table's length is in the entry before its first.
        memory.word(dtv.wrapping_sub(DTV_ENTRY_BYTES)).filter(|&length| self.index <= length)?;
        let start = memory.word(dtv.wrapping_add(self.index.wrapping_mul(DTV_ENTRY_BYTES)))?;
        self.starting_at(start).filter(|_| start != 0)
    }

    fn starting_at(&self, start: u64) -> Option<Range<u64>> {
        Some(start..start.checked_add(self.binary.thread_locals_size)?)
    }
}

/// Lists the blocks in the order of their addresses. If one cannot be found, the scan only lacks
/// the names of its variables.
pub fn blocks<'a>(space: &AddressSpace, placements: &[Placement<'a>]) -> Vec<ThreadLocalBlock<'a>> {
    let mut blocks = Vec::new();
    for placement in placements {
        let ranges = space.threads.iter().filter_map(|thread| {
            placement
                .beside(thread.pointer)
                .or_else(|| placement.in_dtv(thread.pointer, space.memory))
        });
        blocks.extend(ranges.map(|range| ThreadLocalBlock { range, binary: placement.binary }));
    }
    blocks.sort_by_key(|block| block.range.start);
    blocks
}

/// Returns the one of these blocks that has an address.
pub fn block_at<'b, 'a>(
    blocks: &'b [ThreadLocalBlock<'a>],
    address: u64,
) -> Option<&'b ThreadLocalBlock<'a>> {
    let after = blocks.partition_point(|block| block.range.start <= address);
    blocks[..after].last().filter(|block| block.range.contains(&address))
}

/// Lists the loaded binaries that have thread-locals.
pub fn placements<'a>(space: &AddressSpace<'a>) -> Option<Vec<Placement<'a>>> {
    let AddressSpace { memory, modules, .. } = *space;
    // glibc tells where a field is in a `link_map`: a width, a count and an offset of 32 bits each.
    let field = |name: &str| {
        let symbol = format!("_thread_db_link_map_{name}");
        let describe = |library| modules.named(library)?.symbol(&symbol);
        Some(memory.word(describe(LIBC_PREFIX).or_else(|| describe(PTHREAD_PREFIX))? + 4)? >> 32)
    };
    let (index_field, offset_field) = (field("l_tls_modid")?, field("l_tls_offset"));
    let first = memory.word(modules.named(LOADER_PREFIX)?.export("_r_debug")? + FIRST_MAP_OFFSET);
    let link_maps = std::iter::successors(first, |&map| {
        memory.word(map.wrapping_add(NEXT_MAP_OFFSET)).filter(|&next| next != 0)
    });
    let mut placements = Vec::new();
    for map in link_maps.take(MOST_MODULES) {
        if let Some(dynamic_section) = memory.word(map.wrapping_add(DYNAMIC_SECTION_OFFSET))
            && let Some(module) = modules.at(dynamic_section)
            && module.binary.thread_locals_size > 0
            && let Some(index) = memory.word(map.wrapping_add(index_field))
        {
            let offset = offset_field.and_then(|field| memory.word(map.wrapping_add(field)));
            let offset = offset.filter(|&offset| offset as i64 > 0);
            placements.push(Placement { binary: &module.binary, index, offset });
        }
    }
    Some(placements)
}
