//! Reads inlined frames, files and lines from DWARF.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, DwarfFileType, EndianSlice, NativeEndian, UnitOffset, UnitRef};
use object::{Object, ObjectSection};

use super::elf::{self, Elf, SymbolTable};
use crate::model::std_internals;
use crate::model::text::with_suffix;

pub type Reader = EndianSlice<'static, NativeEndian>;
type LazyUnit = (gimli::UnitHeader<Reader>, OnceCell<Option<gimli::Unit<Reader>>>);

/// The most entries that are read to find a name. An inlined call refers to its function, and that
/// to its declaration.
const MOST_REFERENCES: usize = 4;

/// The DWARF of one binary.
pub struct DebugInfo {
    dwarf: Arc<gimli::Dwarf<Reader>>,
    context: Context<Reader>,
    /// All units, in the order of their offsets. Link-time optimisation leaves references from one
    /// to another.
    units: OnceCell<Vec<LazyUnit>>,
    /// The `.dwp` file beside the binary, which has all its split units.
    package: Option<gimli::DwarfPackage<Reader>>,
    binary: PathBuf,
    /// The file of a split unit that was needed, and not found.
    pub missing_unit: OnceCell<PathBuf>,
}

/// One function at an address, inlined or not, and its place in the source.
#[derive(Default)]
pub struct SourceFrame {
    /// The linkage name where there is one, else the plain name.
    pub function: Option<String>,
    /// The plain name, which has the type arguments.
    pub instance: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub fn has_debug_info(elf: &Elf) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| section.size() > 0)
}

/// Reads a section, which is empty if the file does not have it.
fn section(elf: &Elf, name: Option<&str>) -> Result<Reader, gimli::Error> {
    let section = name.and_then(|name| elf.section_by_name(name));
    let data: &'static [u8] = match section.and_then(|section| section.uncompressed_data().ok()) {
        Some(Cow::Borrowed(data)) => data,
        // Like the mapping of the file, it is needed until the command ends.
        Some(Cow::Owned(data)) => data.leak(),
        None => &[],
    };
    Ok(Reader::new(data, NativeEndian))
}

impl DebugInfo {
    /// Loads the debug info in `elf`, which belongs to the binary at `path`.
    pub fn of(elf: &Elf, path: &Path) -> Option<Self> {
        let mut dwarf = gimli::Dwarf::load(|id| section(elf, Some(id.name()))).ok()?;
        // Each unit is opened for its lines, and again for its types.
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::All);
        let dwarf = Arc::new(dwarf);
        let package = elf::open(&with_suffix(path, ".dwp")).and_then(|file| {
            let empty = Reader::new(&[], NativeEndian);
            gimli::DwarfPackage::load(|id| section(&file, id.dwo_name()), empty).ok()
        });
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf)).ok()?;
        let binary = path.to_owned();
        Some(Self {
            dwarf,
            context,
            units: OnceCell::new(),
            package,
            binary,
            missing_unit: OnceCell::new(),
        })
    }

    /// Whether it describes the crate that the binary was linked from. The debug info of std is in
    /// every binary that is not stripped, and says nothing about the rest.
    pub fn describes_root_crate(&self, functions: &SymbolTable) -> bool {
        self.unit_of_root_crate(functions).is_some()
    }

    /// Returns the folder in which the compiler ran for the crate that the binary was linked from.
    /// For a member of a workspace that is the root, as `--remap-path-prefix` has left it.
    pub fn build_folder(&self, functions: &SymbolTable) -> Option<PathBuf> {
        let folder = self.unit_of_root_crate(functions)?.comp_dir?;
        Some(OsStr::from_bytes(folder.slice()).into())
    }

    /// Finds a unit of the crate that the binary was linked from: the one with the program's entry
    /// or, where no symbol shows an entry, the first one of Rust code that is not std's.
    fn unit_of_root_crate(&self, functions: &SymbolTable) -> Option<gimli::Unit<Reader>> {
        let entries = functions
            .iter()
            .filter(|(_, symbol)| std_internals::is_program_entry(symbol, elf::demangle));
        let entries: Vec<u64> = entries.map(|(range, _)| range.start).collect();
        let mut headers = self.dwarf.units();
        let mut units = std::iter::from_fn(|| headers.next().ok()?)
            .filter_map(|header| self.dwarf.unit(header).ok());
        if entries.is_empty() {
            units.find(|unit| is_rust(unit) && !is_of_std(unit))
        } else {
            units.find(|unit| self.covers_any(unit, &entries))
        }
    }

    fn covers_any(&self, unit: &gimli::Unit<Reader>, addresses: &[u64]) -> bool {
        let Ok(mut ranges) = self.dwarf.unit_ranges(unit) else { return false };
        // The linker moves the ranges of the functions that it has dropped to address 0.
        std::iter::from_fn(|| ranges.next().ok()?)
            .filter(|range| range.begin != 0)
            .any(|range| addresses.iter().any(|address| (range.begin..range.end).contains(address)))
    }

    /// Loads every unit with the sections that it refers to. A split unit replaces its skeleton.
    pub fn all_units(&self) -> Vec<(Arc<gimli::Dwarf<Reader>>, gimli::Unit<Reader>)> {
        let mut headers = self.dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok()?)
            .filter_map(|header| self.dwarf.unit(header).ok());
        units.map(|unit| self.unsplit(&unit).unwrap_or((Arc::clone(&self.dwarf), unit))).collect()
    }

    fn unsplit(
        &self,
        skeleton: &gimli::Unit<Reader>,
    ) -> Option<(Arc<gimli::Dwarf<Reader>>, gimli::Unit<Reader>)> {
        let dwo_id = skeleton.dwo_id?;
        let name = skeleton.dwo_name().ok()??;
        let dwarf = self.split_unit(&SplitDwarfLoad {
            dwo_id,
            comp_dir: skeleton.comp_dir,
            path: self.dwarf.attr_string(skeleton, name).ok(),
            parent: Arc::clone(&self.dwarf),
        })?;
        let mut unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        unit.copy_relocated_attributes(skeleton);
        unit.line_program.clone_from(&skeleton.line_program);
        unit.comp_dir = skeleton.comp_dir;
        Some((Arc::new(dwarf), unit))
    }

    /// Runs a look-up to its end, and loads the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.split_unit(&load).map(Arc::new))
                }
            };
        }
    }

    /// Loads a split unit from the package, or else from its own `.dwo` file.
    fn split_unit(&self, load: &SplitDwarfLoad<Reader>) -> Option<gimli::Dwarf<Reader>> {
        let packed = self
            .package
            .as_ref()
            .and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        let parts = [load.comp_dir, load.path].into_iter().flatten();
        let named = PathBuf::from_iter(parts.map(|part| OsStr::from_bytes(part.slice())));
        // The name is wrong if the build has been moved, or has had its paths remapped.
        let beside = self.binary.with_file_name(named.file_name().unwrap_or_default());
        let read = |path: &Path| {
            let file = elf::open(path)?;
            let mut dwarf = gimli::Dwarf::load(|id| section(&file, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            // A unit from a later build would give wrong names.
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        };
        let found = packed.or_else(|| read(&named)).or_else(|| read(&beside));
        if found.is_none() {
            self.missing_unit.get_or_init(|| named);
        }
        found
    }

    /// Lists the frames at an address, innermost first. Damaged debug info gives fewer.
    pub fn frames_at(&self, address: u64) -> Vec<SourceFrame> {
        let Ok(mut found) = self.complete(self.context.find_frames(address)) else {
            return Vec::new();
        };
        let unit = self.complete(self.context.find_dwarf_and_unit(address));
        let frames = std::iter::from_fn(|| found.next().ok().flatten()).map(|frame| SourceFrame {
            instance: unit
                .zip(frame.dw_die_offset)
                .and_then(|(unit, entry)| self.plain_name(unit, entry)),
            function: frame
                .function
                .and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
            line: frame.location.and_then(|location| location.line).filter(|&line| line != 0),
        });
        frames.collect()
    }

    /// Returns the `DW_AT_name` of an entry, or of the entry that it refers to.
    fn plain_name<'a>(
        &'a self,
        mut unit: UnitRef<'a, Reader>,
        mut offset: UnitOffset,
    ) -> Option<String> {
        for _ in 0..MOST_REFERENCES {
            let entry = unit.entry(offset).ok()?;
            if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
                return Some(unit.attr_string(name).ok()?.to_string_lossy().into_owned());
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(other) => offset = other,
                AttributeValue::DebugInfoRef(other)
                    if unit.dwarf.file_type == DwarfFileType::Main =>
                {
                    (unit, offset) = self.locate(unit.dwarf, other)?
                }
                _ => return None,
            }
        }
        None
    }

    /// Finds the unit that has an offset into `.debug_info`, and the offset within that unit.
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

/// Whether a unit may be of Rust code. The skeleton of a split unit names no language.
fn is_rust(unit: &gimli::Unit<Reader>) -> bool {
    let root = unit.entry(unit.header.root_offset());
    match root.ok().and_then(|root| root.attr_value(gimli::DW_AT_language)) {
        Some(language) => language == AttributeValue::Language(gimli::DW_LANG_Rust),
        None => unit.dwo_id.is_some(),
    }
}

pub fn is_of_std(unit: &gimli::Unit<Reader>) -> bool {
    let folder = unit.comp_dir.map(|folder| folder.to_string_lossy()).unwrap_or_default();
    std_internals::is_runtime_source(&folder)
}
