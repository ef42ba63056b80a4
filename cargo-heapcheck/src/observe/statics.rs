//! Finds statics by name, and puts back into a process what they held when it started.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use object::read::elf::{Rela, SectionHeader};
use object::{NativeEndian, Object, ObjectSegment};

use super::elf::{self, Elf};
use super::loaded::{Binary, Modules};
use super::memory::Memory;
use super::symbols::Symbols;
use crate::model::names;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Static {
    /// As a scan names it.
    pub name: String,
    /// In the file's own terms.
    address: u64,
    /// As in the file.
    bytes: Vec<u8>,
    /// The places within it at which the loader puts an address, and that in the file's own terms.
    pointers: Vec<(usize, u64)>,
}

impl Static {
    /// Those whose symbol contains `word`, and whose name is wanted.
    pub fn find(binary: &Binary, word: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let candidates = binary.statics().filter(|(_, symbol)| symbol.contains(word));
        let found = candidates.filter_map(|(range, symbol)| {
            let name = Some(names::variable(&elf::demangle(symbol))).filter(|it| is_wanted(it))?;
            Self::read(&binary.elf, name, range.start, range.end - range.start)
        });
        found.collect()
    }

    /// `None` if it is large, or points into a library.
    fn read(elf: &Elf, name: String, address: u64, size: u64) -> Option<Self> {
        const LARGEST: u64 = 4096;
        (size <= LARGEST).then_some(())?;
        let stored = elf.segments().find_map(|it| it.data_range(address, size).ok().flatten());
        let bytes = stored.map_or(vec![0; size as usize], <[u8]>::to_vec);
        let place = |at: u64| at.checked_sub(address).filter(|&it| it < size).map(|it| it as usize);
        let mut pointers = Vec::new();
        for section in elf.elf_section_table().iter() {
            let (plain, packed) = (
                section.rela(NativeEndian, elf.data()).ok()?.map(|(entries, _)| entries),
                section.relr(NativeEndian, elf.data()).ok()?,
            );
            for entry in plain.into_iter().flatten() {
                if let Some(place) = place(entry.r_offset(NativeEndian)) {
                    let kind = entry.r_type(NativeEndian, false);
                    (kind == object::elf::R_X86_64_RELATIVE).then_some(())?;
                    pointers.push((place, entry.r_addend(NativeEndian) as u64));
                }
            }
            for place in packed.into_iter().flatten().filter_map(place) {
                pointers.push((place, u64::from_ne_bytes(*bytes[place..].first_chunk()?)));
            }
        }
        let fits = pointers.iter().all(|&(place, _)| place + 8 <= bytes.len());
        fits.then_some(Self { name, address, bytes, pointers })
    }

    /// Whether it is one word at most, and starts at zero.
    pub fn is_counter(&self) -> bool {
        self.bytes.len() <= 8 && self.pointers.is_empty() && self.bytes.iter().all(|&it| it == 0)
    }
}

/// Writes to the statics of a process's executable.
pub struct Resetter {
    memory: File,
    bias: u64,
}

impl Resetter {
    pub fn open(pid: u32, binary: &Binary, symbols: &Symbols) -> io::Result<Self> {
        let memory = Memory::open(pid)?;
        let modules = Modules::of(&memory.layout()?, symbols);
        let loaded = modules.0.iter().find(|it| it.binary.module == binary.module);
        let bias = loaded.ok_or_else(|| io::Error::other("its file has been replaced"))?.bias;
        Ok(Self { memory: memory.open_for_writing()?, bias })
    }

    pub fn reset(&self, variable: &Static) -> io::Result<()> {
        let mut bytes = variable.bytes.clone();
        for &(place, target) in &variable.pointers {
            bytes[place..][..8].copy_from_slice(&target.wrapping_add(self.bias).to_ne_bytes());
        }
        self.memory.write_all_at(&bytes, variable.address.wrapping_add(self.bias))
    }
}
