//! Reads inlined frames, files and lines from DWARF.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::cell::OnceCell;

use gimli::{AttributeValue, EndianSlice, NativeEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection};

use super::elf::Elf;

type Reader = EndianSlice<'static, NativeEndian>;
type LazyUnit = (gimli::UnitHeader<Reader>, OnceCell<Option<gimli::Unit<Reader>>>);

/// An inlined call refers to its function, and that to its declaration.
const MOST_REFERENCES: usize = 4;

pub struct Lines {
    context: addr2line::Context<Reader>,
    /// In order. Link-time optimisation leaves references from one to another.
    units: OnceCell<Vec<LazyUnit>>,
}

#[derive(Default)]
pub struct Line {
    /// The linkage name where there is one, else the plain name.
    pub function: Option<String>,
    /// The plain name, which has the type arguments.
    pub instance: Option<String>,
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
        let context = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok()?;
        Some(Self { context, units: OnceCell::new() })
    }

    /// The frames at an address, innermost first. Damaged debug info gives fewer.
    pub fn at(&self, address: u64) -> Vec<Line> {
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let lines = std::iter::from_fn(|| frames.next().ok().flatten()).map(|frame| Line {
            instance: unit
                .zip(frame.dw_die_offset)
                .and_then(|(unit, entry)| self.name(unit, entry)),
            function: frame
                .function
                .and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
            number: frame.location.and_then(|location| location.line).filter(|&line| line != 0),
        });
        lines.collect()
    }

    fn name<'a>(&'a self, mut unit: UnitRef<'a, Reader>, mut offset: UnitOffset) -> Option<String> {
        for _ in 0..MOST_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
                return Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned());
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(other) => offset = other,
                AttributeValue::DebugInfoRef(other) => {
                    (unit, offset) = self.locate(unit.dwarf, other)?
                }
                _ => return None,
            }
        }
        None
    }

    fn locate<'a>(
        &'a self,
        dwarf: &'a gimli::Dwarf<Reader>,
        offset: gimli::DebugInfoOffset,
    ) -> Option<(UnitRef<'a, Reader>, UnitOffset)> {
        let units = self.units.get_or_init(|| {
            let mut headers = dwarf.units();
            std::iter::from_fn(|| Some((headers.next().ok()??, OnceCell::new()))).collect()
        });
        let after = units.partition_point(|(header, _)| header.debug_info_offset() <= Some(offset));
        let (header, unit) = &units[after.checked_sub(1)?];
        let unit = unit.get_or_init(|| dwarf.unit(*header).ok()).as_ref()?;
        Some((UnitRef::new(dwarf, unit), offset.to_unit_offset(header)?))
    }
}
