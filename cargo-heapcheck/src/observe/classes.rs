//! Names the C++ objects in live blocks, from the type information that their vtables lead to.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::elf;
use super::heap::{Block, Heap};
use super::loaded::Modules;
use super::symbols::Symbols;
use crate::model::error::MeasureError;
use crate::model::names;
use crate::model::units::SiteId;
use crate::os::memory::Memory;

const LONGEST_NAME: usize = 4096;

/// Names the class of one block at each site that has C++ objects. It finds none if the process
/// cannot be read.
pub fn of(
    pid: u32,
    heap: &mut Heap,
    symbols: &Symbols,
) -> Result<BTreeMap<SiteId, String>, MeasureError> {
    let Ok(memory) = Memory::open(pid) else { return Ok(BTreeMap::new()) };
    let modules = Modules::of(&memory.layout().unwrap_or_default(), symbols);
    let mut examples: FxHashMap<u32, Block> = FxHashMap::default();
    if modules.have_classes() {
        heap.each_block(|block| {
            if block.size >= 8 {
                examples.entry(block.ledger_site).or_insert(block);
            }
        })?;
    }
    let mut by_vtable = FxHashMap::default();
    let mut classes = BTreeMap::new();
    for block in examples.into_values() {
        if let Some(vtable) = memory.word(block.address)
            && let Some(name) =
                by_vtable.entry(vtable).or_insert_with(|| class_name(vtable, &memory, &modules))
        {
            classes.insert(heap.site_of(block.ledger_site)?, name.clone());
        }
    }
    Ok(classes)
}

/// Names the class that a vtable belongs to. Returns `None` if the address is no vtable's.
fn class_name(vtable: u64, memory: &Memory, modules: &Modules) -> Option<String> {
    let class = TypeInfo::of_vtable(vtable, memory, modules)?;
    // A `type_info` is itself an object of one of the ABI's classes. No other data is by chance.
    let its_class = TypeInfo::of_vtable(memory.word(class.address)?, memory, modules)?;
    if !its_class.mangled_name.starts_with("N10__cxxabiv1") {
        return None;
    }
    // A star marks a class that is local to its file.
    let symbol = format!("_ZTS{}", class.mangled_name.trim_start_matches('*'));
    let name = elf::demangle(&symbol).strip_prefix("typeinfo name for ")?.to_owned();
    let (base, arguments) = names::arguments(&name);
    if base.ends_with("::_Sp_counted_ptr_inplace") || base.ends_with("::__shared_ptr_emplace") {
        return Some(format!("std::shared_ptr<{}>", arguments.first()?));
    }
    Some(name)
}

/// A `std::type_info` in the process's memory.
struct TypeInfo {
    address: u64,
    mangled_name: String,
}

impl TypeInfo {
    /// Reads the two words before a vtable's functions: the offset to the whole object, which must
    /// be 0, and the address of its `type_info`.
    fn of_vtable(vtable: u64, memory: &Memory, modules: &Modules) -> Option<Self> {
        if modules.at(vtable).is_none() || memory.word(vtable - 16)? != 0 {
            return None;
        }
        let address = memory.word(vtable - 8)?;
        let name = memory.word(address.checked_add(8)?)?;
        Some(Self { address, mangled_name: memory.text(name, LONGEST_NAME)? })
    }
}
