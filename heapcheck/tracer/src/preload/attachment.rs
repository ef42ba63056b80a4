//! What a tracer remembers that has come into a running process, so that it can start over.
//!
//! It is never unloaded: a second copy would take more of the little room for thread-locals.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::mapping_list::MappingList;
use super::{code, kernel};
use crate::patch::{self, JUMP_BYTES, MOST_MODULES, Patch};
use crate::protocol::LONGEST_TRACER_PATH;

/// The path that stands for the tracer's own in the latest attachment.
static PATH: [AtomicU8; LONGEST_TRACER_PATH] = [const { AtomicU8::new(0) }; LONGEST_TRACER_PATH];
static PATH_LENGTH: AtomicUsize = AtomicUsize::new(0);

/// The islands of the latest attachment. A fork has them too.
pub static ISLANDS: MappingList<MOST_MODULES> = MappingList::new();

pub fn path() -> Option<&'static [u8]> {
    let length = PATH_LENGTH.load(Acquire);
    // SAFETY: the bytes change only while no other thread is in the tracer.
    (length > 0).then(|| unsafe { core::slice::from_raw_parts(PATH.as_ptr().cast(), length) })
}

pub fn set_path(path: &[u8]) {
    for (cell, &byte) in PATH.iter().zip(path) {
        cell.store(byte, Relaxed);
    }
    PATH_LENGTH.store(path.len().min(PATH.len()), Release);
}

/// Takes the jumps out of the allocator of a fork, which nobody watches. It has only one thread.
pub fn unpatch() -> Option<()> {
    for (start, bytes) in ISLANDS.iter() {
        // SAFETY: an island stays mapped while it is listed, and holds patches.
        let patches = unsafe {
            core::slice::from_raw_parts(start as *const Patch, bytes / size_of::<Patch>())
        };
        for patch in patches.iter().filter(|patch| kernel::is_readable(patch.function as usize)) {
            let function = patch.function as usize;
            let jump = patch::jump(function, patch.stub.as_ptr() as usize);
            // SAFETY: the function is mapped, and gets its own bytes back only where it has the jump.
            unsafe {
                if Some(*(function as *const [u8; JUMP_BYTES])) == jump {
                    code::overwrite(function, &patch.own_bytes)?;
                }
            }
        }
    }
    Some(())
}
