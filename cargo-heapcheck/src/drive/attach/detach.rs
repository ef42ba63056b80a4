//! Takes the patches out of a process, and has the tracer give its memory back.
//!
//! All that this needs is in the process itself, so it can also clean up after another command.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;

use heapcheck_tracer::patch::{self, JUMP_BYTES, MARK, Patch};

use super::target::Target;
use crate::model::error::MeasureError;
use crate::observe::binaries::Binaries;
use crate::observe::symbols::Symbols;
use crate::os::guard;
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

/// Gives each patched function its own bytes back. A thread that is in a hook finishes it.
pub fn unpatch(target: &mut Target) -> Result<(), MeasureError> {
    let mut patches = Vec::new();
    for mapping in target.memory.layout()? {
        patches.extend(patches_in(&mapping, &target.memory).into_iter().flatten());
    }
    patches.retain(|patched| patched.start(&target.memory) == Some(patched.jump));
    if patches.is_empty() {
        return Ok(());
    }
    let file = target.memory.open_for_writing()?;
    target.when_stopped(|_, _, _| {
        for patched in &patches {
            file.write_all_at(&patched.own_bytes, patched.function)?;
        }
        Ok(Some(()))
    })
}

/// Runs this process as the guard of the process that `argument` names.
pub fn serve_as_guard(argument: &str) -> anyhow::Result<()> {
    let process = guard::await_turn(argument)?;
    let symbols = Symbols::new(Path::new("/"));
    let binaries = Binaries::new(&symbols);
    let detach = || {
        let mut target = Target::open(process.pid, &binaries)?;
        unpatch(&mut target)?;
        target.start_tracer(None)
    };
    let has_failed = process.is_running() && detach().is_err();
    anyhow::ensure!(!has_failed || !process.is_running(), "the tracer is still in the process");
    Ok(())
}
