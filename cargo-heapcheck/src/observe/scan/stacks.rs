//! Finds the part of a thread's stack that is stale, and so holds no roots.
//!
//! Below a thread's stack pointer is what its earlier calls have left. glibc also keeps the whole
//! stack of a thread that has ended, for reuse.

use std::io;

use super::address_space::AddressSpace;
use super::index::Index;
use crate::os::arch::thread_descriptor::{self, ALIGNMENT, OWN_POINTERS, SHARED_OFFSET};
use crate::os::mappings::Mapping;
use crate::os::memory::words;

/// A thread's stack, at the start of a mapping.
pub struct ThreadStack {
    /// The address below which the mapping is stale.
    pub live_from: u64,
    /// The address of the thread's descriptor, if the thread has ended.
    pub ended_thread: Option<u64>,
}

/// Finds the stack that a mapping begins with, if any. `below` is the mapping before it.
pub fn find(
    space: &AddressSpace,
    index: &Index,
    mapping: &Mapping,
    below: Option<&Mapping>,
) -> io::Result<Option<ThreadStack>> {
    let range = &mapping.range;
    let has_guard_page = mapping.is_anonymous()
        && below.is_some_and(|below| below.range.end == range.start && !below.allows('r'));
    let top = if has_guard_page {
        first_descriptor(space, index, mapping)?
    } else if mapping.name == "[stack]" {
        Some(range.end)
    } else {
        None
    };
    let Some(top) = top else { return Ok(None) };
    let has_ended = has_guard_page && space.threads.iter().all(|thread| thread.descriptor != top);
    let on_it = space.threads.iter().filter(|thread| range.contains(&thread.live_from));
    let lowest = on_it.map(|thread| thread.live_from / 8 * 8).filter(|&from| from < top).min();
    Ok(Some(ThreadStack {
        live_from: lowest.unwrap_or(if has_ended { top } else { range.start }),
        ended_thread: has_ended.then_some(top),
    }))
}

/// Finds the lowest thread descriptor in a mapping. A descriptor lies above its thread's stack.
fn first_descriptor(
    space: &AddressSpace,
    index: &Index,
    mapping: &Mapping,
) -> io::Result<Option<u64>> {
    let range = &mapping.range;
    let mut threads = space.threads.iter();
    let running = threads
        .find(|thread| range.contains(&thread.live_from) && range.contains(&thread.descriptor));
    // If a running thread's descriptor ends the mapping, the mapping is that thread's stack alone.
    if let Some(thread) = running
        && range.end - thread.descriptor <= 2 * thread_descriptor::SIZE
    {
        return Ok(Some(thread.descriptor));
    }
    let mut buffer = Vec::new();
    for piece in space.memory.used_pieces(range.clone()) {
        if index.containing(piece.start).is_some() {
            break;
        }
        space.memory.copy(piece.clone(), &mut buffer)?;
        let [(offset, target), _] = OWN_POINTERS;
        let skipped = offset % ALIGNMENT;
        let starts = ((piece.start + skipped).wrapping_sub(offset)..).step_by(ALIGNMENT as usize);
        let pointers = words(&buffer[skipped as usize..]).step_by(ALIGNMENT as usize / 8);
        for (start, pointer) in starts.zip(pointers) {
            if pointer == start + target && is_descriptor(space, start) {
                return Ok(Some(start));
            }
        }
    }
    Ok(None)
}

/// Whether a descriptor begins at an address. One points into itself, and has a word that all
/// threads share.
fn is_descriptor(space: &AddressSpace, address: u64) -> bool {
    let shared = |descriptor: u64| space.memory.word(descriptor.wrapping_add(SHARED_OFFSET));
    OWN_POINTERS
        .iter()
        .all(|(offset, target)| space.memory.word(address + offset) == Some(address + target))
        && space.threads.iter().any(|thread| shared(thread.descriptor) == shared(address))
}
