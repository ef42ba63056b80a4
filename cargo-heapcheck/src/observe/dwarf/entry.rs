//! Reads one entry of the debug info, and follows its references. Damaged entries read as absent.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset};
use xxhash_rust::xxh64::xxh64;

use super::catalog::{Catalog, Position, Unit};
use crate::observe::debug_info::{Reader, SourceFrame};

/// The most references that are followed in a row, so that damaged ones cannot form a circle.
const MOST_REFERENCES: usize = 32;

/// A type, a variable, a function, or a part of one.
#[derive(Clone, Copy)]
pub struct Entry {
    pub catalog: &'static Catalog,
    position: Position,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.catalog, other.catalog) && self.position == other.position
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.position.hash(state);
    }
}

impl Catalog {
    fn entry(&'static self, position: Position) -> Entry {
        Entry { catalog: self, position }
    }

    /// Returns the function whose code has an address.
    pub fn function_at(&'static self, address: u64) -> Option<Entry> {
        let functions = &self.contents.functions;
        let after = functions.partition_point(|(range, _)| range.start <= address);
        let (range, position) = functions[..after].last()?;
        range.contains(&address).then(|| self.entry(*position))
    }

    /// Returns the static that has an address, and the address at which it starts.
    pub fn static_at(&'static self, address: u64) -> Option<(Entry, u64)> {
        let all = &self.contents.statics;
        let before = &all[..all.partition_point(|&(start, _)| start <= address)];
        // Variables without size share the address of the next one.
        let nearest = before.chunk_by(|one, next| one.0 == next.0).next_back().unwrap_or_default();
        let size = |variable: &Entry| variable.type_entry().map_or(0, Entry::size);
        let mut variables = nearest.iter().map(|&(start, position)| (self.entry(position), start));
        variables.find(|(variable, start)| address - start < size(variable))
    }

    /// Returns the thread-local that has a symbol, which link-time optimisation may have extended.
    pub fn thread_local(&'static self, symbol: &str) -> Option<Entry> {
        let own = symbol.split_once(".llvm.").map_or(symbol, |(own, _)| own);
        self.contents.thread_locals.get(own).map(|&position| self.entry(position))
    }

    /// Returns the type that a Rust vtable is for.
    pub fn type_of_vtable(&'static self, address: u64) -> Option<Entry> {
        let (vtable, _) = self.static_at(address).filter(|&(_, start)| start == address)?;
        vtable.type_entry()?.reference(gimli::DW_AT_containing_type)
    }

    /// Lists a few functions of a Rust crate.
    pub fn functions_of(&'static self, package: &str) -> impl Iterator<Item = Entry> {
        let positions = self.contents.crates.get(package).into_iter().flatten();
        positions.map(|&position| self.entry(position))
    }
}

impl Entry {
    pub(super) fn unit(self) -> &'static Unit {
        &self.catalog.units[self.position.unit as usize]
    }

    pub(super) fn read(self) -> Option<DebuggingInformationEntry<Reader>> {
        self.unit().unit.entry(self.position.offset).ok()
    }

    fn at(self, offset: UnitOffset) -> Self {
        self.catalog.entry(Position { offset, ..self.position })
    }

    pub fn is_rust(self) -> bool {
        self.unit().is_rust
    }

    pub fn tag(self) -> DwTag {
        self.read().map_or(gimli::DW_TAG_null, |entry| entry.tag())
    }

    pub fn attribute(self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.read()?.attr_value(name)
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        match self.attribute(name)? {
            AttributeValue::Sdata(value) => Some(value as u64),
            AttributeValue::FileIndex(index) => Some(index),
            // Of a number with 128 bits, the lower half is enough to tell variants apart.
            AttributeValue::Block(bytes) => Some(u64::from_le_bytes(*bytes.first_chunk()?)),
            value => value.udata_value(),
        }
    }

    fn text(self, name: DwAt) -> Option<&'static str> {
        self.unit().get().attr_string(self.attribute(name)?).ok()?.to_string().ok()
    }

    pub fn reference(self, name: DwAt) -> Option<Self> {
        match self.attribute(name)? {
            AttributeValue::UnitRef(offset) => Some(self.at(offset)),
            // Link-time optimisation leaves references from one unit to another.
            AttributeValue::DebugInfoRef(offset) => {
                let units = &self.catalog.units;
                let is_before = |unit: &Unit| unit.unit.header.debug_info_offset() <= Some(offset);
                let unit = units.partition_point(is_before).checked_sub(1)?;
                let offset = offset.to_unit_offset(&units[unit].unit.header)?;
                Some(self.catalog.entry(Position { unit: unit as u32, offset }))
            }
            _ => None,
        }
    }

    /// Lists the entry, and those that complete it. An inlined call refers to its function, and a
    /// definition to its declaration.
    pub(super) fn with_origins(self) -> impl Iterator<Item = Self> {
        let origin = |entry: &Self| {
            let origin = entry.reference(gimli::DW_AT_abstract_origin);
            origin.or_else(|| entry.reference(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self), origin).take(MOST_REFERENCES)
    }

    pub fn children(self) -> Vec<Self> {
        let mut children = Vec::new();
        if let Ok(mut tree) = self.unit().unit.entries_tree(Some(self.position.offset))
            && let Ok(root) = tree.root()
        {
            let mut nodes = root.children();
            while let Ok(Some(node)) = nodes.next() {
                children.push(self.at(node.entry().offset()));
            }
        }
        children
    }

    pub fn children_with(self, tag: DwTag) -> impl Iterator<Item = Self> {
        self.children().into_iter().filter(move |child| child.tag() == tag)
    }

    pub fn name(self) -> Option<&'static str> {
        self.with_origins().find_map(|entry| entry.text(gimli::DW_AT_name))
    }

    /// Returns the path of the namespace that it is declared in, such as `alloc::boxed::`.
    pub fn namespace(self) -> &'static str {
        let declaration = self.with_origins().last().unwrap_or(self);
        declaration.unit().namespace(declaration.position.offset)
    }

    /// Returns its name with its namespace.
    pub fn path(self) -> String {
        format!("{}{}", self.namespace(), self.name().unwrap_or_default())
    }

    /// Returns the mangled name of a function or a static, or else its plain one.
    pub fn symbol(self) -> Option<&'static str> {
        let mangled = self.with_origins().find_map(|entry| entry.text(gimli::DW_AT_linkage_name));
        mangled.or_else(|| self.name())
    }

    /// Returns the type of a variable or a field, or what a pointer points to. That is without
    /// aliases and qualifiers, and complete if any unit defines it.
    pub fn type_entry(self) -> Option<Self> {
        let mut found = self.with_origins().find_map(|entry| entry.reference(gimli::DW_AT_type))?;
        for _ in 0..MOST_REFERENCES {
            match found.tag() {
                gimli::DW_TAG_typedef
                | gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => {
                    let aliased = found.reference(gimli::DW_AT_type)?;
                    // The alias of a struct without a name is all that can name it.
                    if found.tag() == gimli::DW_TAG_typedef && aliased.is_nameless_struct() {
                        return Some(found);
                    }
                    found = aliased;
                }
                _ if found.attribute(gimli::DW_AT_declaration).is_some() => {
                    let definition = self.catalog.contents.definitions.get(&found.path())?;
                    return Some(self.catalog.entry(*definition));
                }
                _ => return Some(found),
            }
        }
        None
    }

    fn is_nameless_struct(self) -> bool {
        self.tag() == gimli::DW_TAG_structure_type && self.name().is_none()
    }

    /// Returns the struct that an alias from [`Self::type_entry`] names, or else the type itself.
    pub fn without_alias(self) -> Self {
        match self.tag() {
            gimli::DW_TAG_typedef => self.reference(gimli::DW_AT_type).unwrap_or(self),
            _ => self,
        }
    }

    /// Returns the argument of a generic type or function for its parameter of this name.
    pub fn type_argument(self, parameter: &str) -> Option<Self> {
        let mut parameters = self
            .with_origins()
            .flat_map(|entry| entry.children_with(gimli::DW_TAG_template_type_parameter));
        parameters.find(|entry| entry.name() == Some(parameter))?.type_entry()
    }

    pub fn is_pointer(self) -> bool {
        matches!(
            self.tag(),
            gimli::DW_TAG_pointer_type
                | gimli::DW_TAG_reference_type
                | gimli::DW_TAG_rvalue_reference_type
        )
    }

    /// Returns the size of a type in bytes, which is 0 if it is unknown.
    pub fn size(self) -> u64 {
        let (mut entry, mut elements) = (self, 1u64);
        for _ in 0..MOST_REFERENCES {
            entry = entry.without_alias();
            if let Some(size) = entry.number(gimli::DW_AT_byte_size) {
                return size.saturating_mul(elements);
            }
            match (entry.tag(), entry.type_entry()) {
                (gimli::DW_TAG_array_type, Some(element)) => {
                    elements = elements.saturating_mul(entry.length());
                    entry = element;
                }
                _ if entry.is_pointer() => return elements.saturating_mul(8),
                _ => break,
            }
        }
        0
    }

    /// Returns the number of an array's elements, in all its dimensions.
    fn length(self) -> u64 {
        let lengths = self.children_with(gimli::DW_TAG_subrange_type).map(|range| {
            let after_last = || range.number(gimli::DW_AT_upper_bound)?.checked_add(1);
            range.number(gimli::DW_AT_count).or_else(after_last).unwrap_or(0)
        });
        lengths.fold(1, u64::saturating_mul)
    }

    /// Returns the alignment of a Rust type. Only numbers and pointers state none.
    pub fn alignment(self) -> u64 {
        self.number(gimli::DW_AT_alignment).unwrap_or_else(|| self.size().min(16)).max(1)
    }

    /// Returns the code of the closure or the `async` body whose state has this type. The state of
    /// `{closure#0}` is called `{closure_env#0}`.
    pub fn function_of_closure(self) -> Option<Self> {
        let name = self.name().filter(|name| name.starts_with('{'))?.replacen("_env#", "#", 1);
        let position = self
            .catalog
            .contents
            .closures
            .get(&xxh64(format!("{}{name}", self.namespace()).as_bytes(), 0))?;
        Some(self.catalog.entry(*position))
    }

    /// Returns the file and the line that declare it, as a place in the function with this symbol.
    pub fn declaration(self, symbol: Option<&str>) -> SourceFrame {
        let line = self.with_origins().find_map(|entry| entry.number(gimli::DW_AT_decl_line));
        SourceFrame {
            function: symbol.map(str::to_owned),
            instance: None,
            file: self.with_origins().find_map(Self::file),
            line: line.and_then(|line| line.try_into().ok()),
        }
    }

    fn file(self) -> Option<String> {
        let unit = self.unit().get();
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(self.number(gimli::DW_AT_decl_file)?)?;
        let mut path = PathBuf::from(&*unit.comp_dir.unwrap_or_default().to_string_lossy());
        // In every version of DWARF, the folder with index 0 is the compiler's own.
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        for part in folder.into_iter().chain([file.path_name()]) {
            path.push(&*unit.attr_string(part).ok()?.to_string_lossy());
        }
        Some(path.to_string_lossy().into_owned())
    }
}
