//! Finds each module's block of thread-locals in each thread, as a debugger does.

use std::ops::Range;

use super::address_space::AddressSpace;
use crate::observe::binary::Binary;
use crate::observe::origin::{LIBC_PREFIX, LOADER_PREFIX, PTHREAD_PREFIX};
use crate::os::arch::DTV_OFFSET;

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

/// Lists the blocks in the order of their addresses. If one cannot be found, the scan only lacks
/// the names of its variables.
pub fn blocks<'a>(space: &AddressSpace<'a>) -> Vec<ThreadLocalBlock<'a>> {
    let memory = space.memory;
    let binaries = binaries_by_dtv_index(space).unwrap_or_default();
    let mut blocks = Vec::new();
    for thread in space.threads {
        let Some(dtv) = memory.word(thread.pointer.wrapping_add(DTV_OFFSET)) else {
            continue;
        };
        // The table's length is in the entry before its first.
        let length = memory.word(dtv.wrapping_sub(DTV_ENTRY_BYTES)).unwrap_or(0);
        for &(index, binary) in &binaries {
            if index <= length
                && let Some(start) =
                    memory.word(dtv.wrapping_add(index.wrapping_mul(DTV_ENTRY_BYTES)))
                && start != 0
                && let Some(end) = start.checked_add(binary.thread_locals_size)
            {
                blocks.push(ThreadLocalBlock { range: start..end, binary });
            }
        }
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

/// Lists the loaded binaries that have thread-locals, each with its index in every thread's DTV.
fn binaries_by_dtv_index<'a>(space: &AddressSpace<'a>) -> Option<Vec<(u64, &'a Binary)>> {
    let AddressSpace { memory, modules, .. } = *space;
    // glibc tells where the index is in a `link_map`: a width, a count and an offset of 32 bits
    // each.
    let describe = |library| modules.named(library)?.symbol("_thread_db_link_map_l_tls_modid");
    let field = describe(LIBC_PREFIX).or_else(|| describe(PTHREAD_PREFIX))?;
    let index_offset = memory.word(field + 4)? >> 32;
    let first = memory.word(modules.named(LOADER_PREFIX)?.export("_r_debug")? + FIRST_MAP_OFFSET);
    let link_maps = std::iter::successors(first, |&map| {
        memory.word(map.wrapping_add(NEXT_MAP_OFFSET)).filter(|&next| next != 0)
    });
    let mut binaries = Vec::new();
    for map in link_maps.take(MOST_MODULES) {
        if let Some(dynamic_section) = memory.word(map.wrapping_add(DYNAMIC_SECTION_OFFSET))
            && let Some(module) = modules.at(dynamic_section)
            && module.binary.thread_locals_size > 0
            && let Some(index) = memory.word(map.wrapping_add(index_offset))
        {
            binaries.push((index, &*module.binary));
        }
    }
    Some(binaries)
}
