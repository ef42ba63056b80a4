//! Reads the patches of an island, which say how to put them in and take them out.

use std::mem::offset_of;

use heapcheck_tracer::patch::{self, JUMP_BYTES, MARK, Patch};

use crate::os::mappings::Mapping;
use crate::os::memory::Memory;

/// No allocator has so many functions that its island would be larger.
const LARGEST_ISLAND: u64 = 256 << 10;

/// One function that an island has a patch for.
pub struct Patched {
    pub function: u64,
    pub own_bytes: [u8; JUMP_BYTES],
    pub jump: [u8; JUMP_BYTES],
}

impl Patched {
    /// Reads the patches of the island that lies at an address.
    pub fn all_in(island: &[u8], address: u64) -> Vec<Self> {
        let read = |(bytes, start): (&[u8], u64)| {
            let function = u64::from_ne_bytes(*bytes[offset_of!(Patch, function)..].first_chunk()?);
            let stub = start as usize + offset_of!(Patch, stub);
            bytes.ends_with(&MARK).then_some(Self {
                function,
                own_bytes: *bytes[offset_of!(Patch, own_bytes)..].first_chunk()?,
                jump: patch::jump(function as usize, stub)?,
            })
        };
        let starts = (address..).step_by(size_of::<Patch>());
        island.chunks_exact(size_of::<Patch>()).zip(starts).map_while(read).collect()
    }

    /// Returns what the function begins with now.
    pub fn start(&self, memory: &Memory) -> Option<[u8; JUMP_BYTES]> {
        let mut bytes = [0; JUMP_BYTES];
        memory.read(self.function, &mut bytes).ok().map(|()| bytes)
    }
}

/// Returns the patches in a mapping, if it is an island.
pub fn patches_in(mapping: &Mapping, memory: &Memory) -> Option<Vec<Patched>> {
    let size = mapping.range.end - mapping.range.start;
    if !mapping.is_anonymous() || !mapping.allows('x') || size > LARGEST_ISLAND {
        return None;
    }
    let mut island = vec![0; size as usize];
    memory.read(mapping.range.start, &mut island).ok()?;
    Some(Patched::all_in(&island, mapping.range.start)).filter(|patches| !patches.is_empty())
}
