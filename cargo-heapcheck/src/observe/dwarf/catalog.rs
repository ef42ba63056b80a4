//! Goes once through all units of a binary's debug info, to note where things are described.

use std::ops::Range;
use std::sync::Arc;

use gimli::{AttributeValue, DebuggingInformationEntry, Operation, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh64::xxh64;

use crate::observe::debug_info::{self, Reader};
use crate::observe::sites::Module;

/// So many of a crate's functions are noted. Their files tell whose crate it is.
const FUNCTIONS_PER_CRATE: usize = 8;

/// Where an entry is: the index of its unit, and its offset in that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Position {
    pub unit: u32,
    pub offset: UnitOffset,
}

pub(super) struct Unit {
    pub dwarf: Arc<gimli::Dwarf<Reader>>,
    pub unit: gimli::Unit<Reader>,
    pub is_rust: bool,
    /// The namespace that the entries from each offset on are in.
    namespaces: Vec<(UnitOffset, Arc<str>)>,
}

impl Unit {
    pub fn get(&self) -> UnitRef<'_, Reader> {
        self.unit.unit_ref(&self.dwarf)
    }

    /// Returns the path of the namespace around an entry, such as `std::vec::`.
    pub fn namespace(&self, offset: UnitOffset) -> &str {
        let after = self.namespaces.partition_point(|&(from, _)| from <= offset);
        self.namespaces[..after].last().map_or("", |(_, path)| path)
    }
}

/// The entries of one binary that a scan starts from. Addresses are link-time addresses.
pub struct Catalog {
    pub module: Arc<Module>,
    pub(super) units: Vec<Unit>,
    pub(super) contents: Contents,
}

#[derive(Default)]
pub(super) struct Contents {
    /// In the order of their addresses.
    pub functions: Vec<(Range<u64>, Position)>,
    /// In the order of their addresses. Rust's vtables are among them.
    pub statics: Vec<(u64, Position)>,
    /// By their symbols, since on aarch64 the debug info does not say where they are.
    pub thread_locals: FxHashMap<&'static str, Position>,
    /// The closures and `async` bodies, by the hashes of their paths, which can be very long.
    pub closures: FxHashMap<u64, Position>,
    /// The structs of C and C++ by their paths, since a unit may only declare them.
    pub definitions: FxHashMap<String, Position>,
    /// A few functions of each Rust crate.
    pub crates: FxHashMap<String, Vec<Position>>,
    pub has_parameters: bool,
}

impl Catalog {
    /// Reads every unit. A damaged one gives what comes before the damage.
    pub fn of(
        module: Arc<Module>,
        units: Vec<(Arc<gimli::Dwarf<Reader>>, gimli::Unit<Reader>)>,
    ) -> Self {
        let mut catalog = Self { module, units: Vec::new(), contents: Contents::default() };
        for (index, (dwarf, unit)) in (0..).zip(units) {
            let mut pass = Pass {
                unit: unit.unit_ref(&dwarf),
                index,
                is_rust: false,
                namespaces: Vec::new(),
                contents: &mut catalog.contents,
            };
            // std comes compiled without types, and is most of a small program's debug info.
            if !debug_info::is_of_std(&unit) {
                pass.run().ok();
            }
            let Pass { is_rust, namespaces, .. } = pass;
            catalog.units.push(Unit { dwarf, unit, is_rust, namespaces });
        }
        catalog.contents.functions.sort_by_key(|(range, _)| range.start);
        catalog.contents.statics.sort_by_key(|&(address, _)| address);
        catalog
    }

    /// Whether it has more than lines and names. Without types, no function has parameters.
    pub fn has_types(&self) -> bool {
        self.contents.has_parameters
    }
}

/// The walk through the entries of one unit.
struct Pass<'a> {
    unit: UnitRef<'a, Reader>,
    index: u32,
    is_rust: bool,
    namespaces: Vec<(UnitOffset, Arc<str>)>,
    contents: &'a mut Contents,
}

impl Pass<'_> {
    fn run(&mut self) -> gimli::Result<()> {
        let unit = self.unit;
        let mut entries = unit.unit.entries_raw(None)?;
        // The open namespaces. The one at each index has the entries that are one deeper.
        let mut open: Vec<Arc<str>> = vec!["".into()];
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth().max(1) as usize);
            if depth < open.len() {
                open.truncate(depth);
                self.namespaces.push((offset, Arc::clone(&open[depth - 1])));
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            self.contents.has_parameters |= abbreviation.tag() == gimli::DW_TAG_formal_parameter;
            let is_in_namespace = depth == open.len();
            // Most entries are locals and fields. Only C has statics and types within functions.
            let is_wanted = match abbreviation.tag() {
                gimli::DW_TAG_compile_unit | gimli::DW_TAG_subprogram => true,
                gimli::DW_TAG_namespace => is_in_namespace && abbreviation.has_children(),
                gimli::DW_TAG_variable => is_in_namespace || !self.is_rust,
                gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => !self.is_rust,
                _ => false,
            };
            if !is_wanted {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut attributes = Vec::new();
            entries.read_attributes(abbreviation.attributes(), &mut attributes)?;
            let entry = DebuggingInformationEntry::new(
                abbreviation.tag(),
                abbreviation.has_children(),
                attributes,
                offset,
            );
            let around = &open[open.len() - 1];
            if entry.tag() == gimli::DW_TAG_namespace {
                let path: Arc<str> = match self.name(&entry) {
                    Some(name) => format!("{around}{name}::").into(),
                    None => Arc::clone(around),
                };
                self.namespaces.push((entries.next_offset(), Arc::clone(&path)));
                open.push(path);
            } else {
                self.note(&entry, around)?;
            }
        }
        Ok(())
    }

    fn name(&self, entry: &DebuggingInformationEntry<Reader>) -> Option<&'static str> {
        self.text(entry, gimli::DW_AT_name)
    }

    fn text(
        &self,
        entry: &DebuggingInformationEntry<Reader>,
        name: gimli::DwAt,
    ) -> Option<&'static str> {
        self.unit.attr_string(entry.attr_value(name)?).ok()?.to_string().ok()
    }

    fn note_thread_local(&mut self, entry: &DebuggingInformationEntry<Reader>, position: Position) {
        if let Some(symbol) =
            self.text(entry, gimli::DW_AT_linkage_name).or_else(|| self.name(entry))
        {
            self.contents.thread_locals.insert(symbol, position);
        }
    }

    fn note(
        &mut self,
        entry: &DebuggingInformationEntry<Reader>,
        namespace: &str,
    ) -> gimli::Result<()> {
        let position = Position { unit: self.index, offset: entry.offset() };
        match entry.tag() {
            gimli::DW_TAG_compile_unit => {
                let language = entry.attr_value(gimli::DW_AT_language);
                self.is_rust = language == Some(AttributeValue::Language(gimli::DW_LANG_Rust));
            }
            gimli::DW_TAG_subprogram => {
                let mut ranges = self.unit.die_ranges(entry)?;
                while let Some(range) = ranges.next()? {
                    // The linker moves the functions that it has dropped to address 0.
                    if range.begin != 0 {
                        self.contents.functions.push((range.begin..range.end, position));
                    }
                }
                if self.is_rust
                    && let Some(name) = self.name(entry)
                {
                    self.note_rust_function(name, namespace, position);
                }
            }
            gimli::DW_TAG_variable => self.note_variable(entry, position)?,
            _ => {
                if let Some(name) = self.name(entry)
                    && entry.has_attr(gimli::DW_AT_byte_size)
                {
                    let path = format!("{namespace}{name}");
                    self.contents.definitions.entry(path).or_insert(position);
                }
            }
        }
        Ok(())
    }

    fn note_rust_function(&mut self, name: &str, namespace: &str, position: Position) {
        if name.starts_with('{') {
            let path = xxh64(format!("{namespace}{name}").as_bytes(), 0);
            self.contents.closures.entry(path).or_insert(position);
        }
        let Some((package, _)) = namespace.split_once("::") else { return };
        match self.contents.crates.get_mut(package) {
            Some(functions) if functions.len() < FUNCTIONS_PER_CRATE => functions.push(position),
            Some(_) => {}
            None => drop(self.contents.crates.insert(package.to_owned(), vec![position])),
        }
    }

    /// Notes a variable that lies whole at a fixed address, or may be a thread-local.
    fn note_variable(
        &mut self,
        entry: &DebuggingInformationEntry<Reader>,
        position: Position,
    ) -> gimli::Result<()> {
        let location = entry.attr_value(gimli::DW_AT_location);
        let has_symbol =
            entry.has_attr(gimli::DW_AT_linkage_name) || entry.has_attr(gimli::DW_AT_external);
        if location.is_none() && has_symbol && !entry.has_attr(gimli::DW_AT_declaration) {
            self.note_thread_local(entry, position);
        }
        let Some(expression) = location.and_then(|value| value.exprloc_value()) else {
            return Ok(());
        };
        let mut operations = expression.operations(self.unit.encoding());
        let value = match operations.next()? {
            Some(Operation::Address { address }) => address,
            Some(Operation::UnsignedConstant { value }) => value,
            Some(Operation::AddressIndex { index } | Operation::ConstantIndex { index }) => {
                self.unit.address(index)?
            }
            _ => return Ok(()),
        };
        match (operations.next()?, operations.next()?) {
            (None, _) if value != 0 => self.contents.statics.push((value, position)),
            (Some(Operation::TLS), None) => self.note_thread_local(entry, position),
            _ => {}
        }
        Ok(())
    }
}
