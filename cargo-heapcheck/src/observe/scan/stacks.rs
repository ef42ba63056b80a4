//! Finds the part of a thread's stack that is stale, and so holds no roots.
//!
//! Below a thread's stack pointer is what its earlier calls have left. glibc also keeps the whole
//! stack of a thread that has ended, for reuse.

use std::io;

use super::address_space::AddressSpace;
use super::index::Index;
use crate::os::arch::thread_descriptor;
use crate::os::mappings::Mapping;
use crate::os::memory::words;

/// The alignment of a thread's descriptor.
const DESCRIPTOR_ALIGNMENT: usize = 64;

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
    let has_ended = has_guard_page && space.threads.iter().all(|thread| thread.pointer != top);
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
    let running =
        threads.find(|thread| range.contains(&thread.live_from) && range.contains(&thread.pointer));
    // If a running thread's descriptor ends the mapping, the mapping is that thread's stack alone.
    if let Some(thread) = running
        && range.end - thread.pointer <= 2 * thread_descriptor::SIZE
    {
        return Ok(Some(thread.pointer));
    }
    let mut buffer = Vec::new();
    for piece in space.memory.used_pieces(range.clone()) {
        if index.containing(piece.start).is_some() {
            break;
        }
        space.memory.copy(piece.clone(), &mut buffer)?;
        let addresses = (piece.start..).step_by(DESCRIPTOR_ALIGNMENT);
        for (address, bytes) in addresses.zip(buffer.chunks(DESCRIPTOR_ALIGNMENT)) {
            if is_descriptor(space, address, bytes) {
                return Ok(Some(address));
            }
        }
    }
    Ok(None)
}

/// Whether `bytes`, read at an address, begin a descriptor. One has its own address in its first
/// and third words, and the canary that all threads share.
fn is_descriptor(space: &AddressSpace, address: u64, bytes: &[u8]) -> bool {
    let canary = |descriptor: u64| {
        space.memory.word(descriptor.wrapping_add(thread_descriptor::CANARY_OFFSET))
    };
    words(bytes).step_by(2).take(2).all(|word| word == address)
        && space.threads.iter().any(|thread| canary(thread.pointer) == canary(address))
}
