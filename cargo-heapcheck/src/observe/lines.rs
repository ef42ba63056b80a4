//! Reads inlined frames, files and lines from DWARF.

#![forbid(unsafe_code)]

use std::borrow::Cow;

use gimli::{EndianSlice, NativeEndian};
use object::{Object, ObjectSection};

use super::elf::Elf;

type Reader = EndianSlice<'static, NativeEndian>;

pub struct Lines(addr2line::Context<Reader>);

#[derive(Default)]
pub struct Line {
    /// The linkage name where there is one, else the plain name.
    pub function: Option<String>,
    pub file: Option<String>,
    pub number: Option<u32>,
}

pub fn has_debug_info(elf: &Elf) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| section.size() > 0)
}

impl Lines {
    pub fn of(elf: &Elf) -> Option<Self> {
        let section = |id: gimli::SectionId| -> Result<Reader, gimli::Error> {
            let data: &'static [u8] = match elf
                .section_by_name(id.name())
                .and_then(|section| section.uncompressed_data().ok())
            {
                Some(Cow::Borrowed(data)) => data,
                // Like the mapping of the file, it is needed until the command ends.
                Some(Cow::Owned(data)) => data.leak(),
                None => &[],
            };
            Ok(Reader::new(data, NativeEndian))
        };
        addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok().map(Self)
    }

    /// The frames at an address, innermost first. Damaged debug info gives fewer.
    pub fn at(&self, address: u64) -> Vec<Line> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let lines = std::iter::from_fn(|| frames.next().ok().flatten()).map(|frame| Line {
            function: frame
                .function
                .and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
            number: frame.location.and_then(|location| location.line).filter(|&line| line != 0),
        });
        lines.collect()
    }
}
