//! Finds each module's block of thread-locals in each thread, as a debugger does.

use std::ops::Range;

use super::roots::Process;
use crate::observe::loaded::Loaded;

const MOST_MODULES: usize = 1 << 16;

/// In the order of their addresses. Those that cannot be found merely have no names.
pub fn blocks<'a>(process: &Process<'a>) -> Vec<(Range<u64>, &'a Loaded)> {
    let (memory, mut blocks) = (process.memory, Vec::new());
    let modules = numbered_modules(process).unwrap_or_default();
    // A thread's descriptor leads to a table with a block's address in every second word.
    for table in
        process.threads.iter().filter_map(|thread| memory.word(thread.pointer.wrapping_add(8)))
    {
        let length = memory.word(table.wrapping_sub(16)).unwrap_or(0);
        for &(number, module) in modules.iter().filter(|(number, _)| *number <= length) {
            let start = memory
                .word(table.wrapping_add(number.wrapping_mul(16)))
                .filter(|&start| start != 0);
            let block = start
                .and_then(|start| Some(start..start.checked_add(module.binary.thread_locals)?));
            blocks.extend(block.map(|block| (block, module)));
        }
    }
    blocks.sort_by_key(|(block, _)| block.start);
    blocks
}

fn numbered_modules<'a>(
    Process { memory, modules, .. }: &Process<'a>,
) -> Option<Vec<(u64, &'a Loaded)>> {
    // glibc tells where the number is in a `link_map`: a width, a count and an offset of 32 bits each.
    let field = modules.named("libc.so")?.export("_thread_db_link_map_l_tls_modid")?;
    let offset = memory.word(field + 4)? >> 32;
    let first = memory.word(modules.named("ld-linux")?.export("_r_debug")? + 8);
    let maps = std::iter::successors(first, |&map| {
        memory.word(map.wrapping_add(24)).filter(|&next| next != 0)
    });
    let numbered = maps.take(MOST_MODULES).filter_map(|map| {
        let dynamic_section = memory.word(map.wrapping_add(16))?;
        let module =
            modules.at(dynamic_section).filter(|module| module.binary.thread_locals > 0)?;
        Some((memory.word(map.wrapping_add(offset))?, module))
    });
    Some(numbered.collect())
}
