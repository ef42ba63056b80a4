//! Finds statics by name, and resets them in a process to what they held when it started.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{Rela, SectionHeader};
use object::{NativeEndian, Object, ObjectSegment};

use super::binary::Binary;
use super::elf::{self, Elf};
use super::loaded::Modules;
use super::symbols::Symbols;
use crate::model::names;
use crate::os::arch::RELATIVE_RELOCATION;
use crate::os::memory::Memory;

/// The size in bytes of the largest static that can be reset.
const LARGEST: u64 = 4096;

/// A static, with its initial value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Static {
    /// The name that a scan has for it too.
    pub name: String,
    /// Its link-time address.
    address: u64,
    /// Its initial value, before the loader has applied the relocations.
    bytes: Vec<u8>,
    relocations: Vec<Relocation>,
}

/// A word of a static that the loader sets to an address within the same binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Relocation {
    /// The word's offset within the static.
    offset: usize,
    /// The link-time address that it points to.
    target: u64,
}

impl Static {
    /// Finds the statics whose symbol contains `word`, and whose name is wanted.
    pub fn find(binary: &Binary, word: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let mut found = Vec::new();
        for (range, symbol) in binary.statics().filter(|(_, symbol)| symbol.contains(word)) {
            let name = names::variable(&elf::demangle(symbol));
            if is_wanted(&name)
                && let Some(variable) = Self::read(&binary.elf, name, range)
            {
                found.push(variable);
            }
        }
        found
    }

    /// Reads a static's initial value. Returns `None` if it is large, or points into a library.
    fn read(elf: &Elf, name: String, range: Range<u64>) -> Option<Self> {
        let (address, size) = (range.start, range.end - range.start);
        if size > LARGEST {
            return None;
        }
        let stored = elf.segments().find_map(|segment| segment.data_range(address, size).ok()?);
        let bytes = stored.map_or(vec![0; size as usize], <[u8]>::to_vec);
        let relocations = relocations(elf, &range, &bytes)?;
        if relocations.iter().any(|relocation| relocation.offset + 8 > bytes.len()) {
            return None;
        }
        Some(Self { name, address, bytes, relocations })
    }

    /// Whether it is one word at most, and starts at zero.
    pub fn is_counter(&self) -> bool {
        self.bytes.len() <= 8
            && self.relocations.is_empty()
            && self.bytes.iter().all(|&byte| byte == 0)
    }
}

/// Lists the relocations within a static. Returns `None` if any of them needs a symbol.
fn relocations(elf: &Elf, range: &Range<u64>, bytes: &[u8]) -> Option<Vec<Relocation>> {
    let offset_of =
        |address: u64| range.contains(&address).then(|| (address - range.start) as usize);
    let mut relocations = Vec::new();
    for section in elf.elf_section_table().iter() {
        if let Some((entries, _)) = section.rela(NativeEndian, elf.data()).ok()? {
            for entry in entries {
                let Some(offset) = offset_of(entry.r_offset(NativeEndian)) else { continue };
                if entry.r_type(NativeEndian, false) != RELATIVE_RELOCATION {
                    return None;
                }
                relocations
                    .push(Relocation { offset, target: entry.r_addend(NativeEndian) as u64 });
            }
        }
        // A packed relocation has its target in the word that it applies to.
        if let Some(addresses) = section.relr(NativeEndian, elf.data()).ok()? {
            for offset in addresses.filter_map(offset_of) {
                let target = u64::from_ne_bytes(*bytes[offset..].first_chunk()?);
                relocations.push(Relocation { offset, target });
            }
        }
    }
    Some(relocations)
}

/// A handle for writing to the statics of a process's executable.
pub struct Resetter {
    memory: File,
    bias: u64,
}

impl Resetter {
    pub fn open(pid: u32, binary: &Binary, symbols: &Symbols) -> io::Result<Self> {
        let memory = Memory::open(pid)?;
        let modules = Modules::of(&memory.layout()?, symbols);
        let loaded = modules.0.iter().find(|loaded| loaded.binary.module == binary.module);
        let bias = loaded.ok_or_else(|| io::Error::other("its file has been replaced"))?.bias;
        Ok(Self { memory: memory.open_for_writing()?, bias })
    }

    /// Gives a static its initial value again.
    pub fn reset(&self, variable: &Static) -> io::Result<()> {
        let mut bytes = variable.bytes.clone();
        for &Relocation { offset, target } in &variable.relocations {
            bytes[offset..][..8].copy_from_slice(&target.wrapping_add(self.bias).to_ne_bytes());
        }
        self.memory.write_all_at(&bytes, variable.address.wrapping_add(self.bias))
    }
}
