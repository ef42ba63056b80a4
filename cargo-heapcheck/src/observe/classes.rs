//! Names the C++ objects in live blocks, from the type information that their vtables lead to.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::heap::{Block, Heap};
use super::loaded::Modules;
use super::memory::Memory;
use super::symbols::Symbols;
use crate::model::error::MeasureError;
use crate::model::names;
use crate::model::units::SiteId;

const LONGEST_NAME: usize = 4096;

/// The class at each site whose block has one. There are none if the process cannot be read.
pub fn of(
    pid: u32,
    heap: &mut Heap,
    symbols: &Symbols,
) -> Result<BTreeMap<SiteId, String>, MeasureError> {
    let Ok(memory) = Memory::open(pid) else { return Ok(BTreeMap::new()) };
    let modules = Modules::of(&memory.mappings().unwrap_or_default(), symbols);
    let mut examples: FxHashMap<u32, Block> = FxHashMap::default();
    if modules.0.iter().any(|module| module.binary.has_classes) {
        heap.each_block(|block| {
            if block.size >= 8 {
                examples.entry(block.ledger_site).or_insert(block);
            }
        })?;
    }
    let (mut by_vtable, mut classes) = (FxHashMap::default(), BTreeMap::new());
    for block in examples.into_values() {
        if let Some(vtable) = memory.word(block.address)
            && let Some(name) =
                by_vtable.entry(vtable).or_insert_with(|| class(vtable, &memory, &modules))
        {
            classes.insert(heap.site_of(block.ledger_site)?, name.clone());
        }
    }
    Ok(classes)
}

/// Before a vtable's functions come the offset to the whole object, and its `type_info`. That has a
/// vtable itself, of one of the ABI's classes, which no other data has by chance.
fn class(vtable: u64, memory: &Memory, modules: &Modules) -> Option<String> {
    let describe = |vtable: u64| {
        modules.at(vtable).filter(|_| memory.word(vtable - 16) == Some(0))?;
        let type_info = memory.word(vtable - 8)?;
        Some((type_info, memory.text(memory.word(type_info.checked_add(8)?)?, LONGEST_NAME)?))
    };
    let (type_info, mangled) = describe(vtable)?;
    describe(memory.word(type_info)?).filter(|(_, kind)| kind.starts_with("N10__cxxabiv1"))?;
    // A star marks a class that is local to its file.
    let symbol = format!("_ZTS{}", mangled.trim_start_matches('*'));
    let name = super::elf::demangle(&symbol).strip_prefix("typeinfo name for ")?.to_owned();
    Some(match names::arguments(&name) {
        (base, arguments)
            if base.ends_with("::_Sp_counted_ptr_inplace")
                || base.ends_with("::__shared_ptr_emplace") =>
        {
            format!("std::shared_ptr<{}>", arguments.first()?)
        }
        _ => name,
    })
}
