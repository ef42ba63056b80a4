//! Makes a copy of the tracer export the functions that are declared.

use anyhow::{Context, Result};
use heapcheck_tracer::declared::{DECLARATIONS, DLSYM_PLACEHOLDER, Declaration, PLACEHOLDER};
use object::read::elf::{ElfFile64, Sym};
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol};

use crate::model::resource_kinds::DeclaredFunction;

const MISSING: &str = "the tracer was linked without what declared resources need";

pub fn declare(tracer: &[u8], functions: &[DeclaredFunction]) -> Result<Vec<u8>> {
    let mut copy = tracer.to_vec();
    if functions.is_empty() {
        return Ok(copy);
    }
    let elf = ElfFile64::<NativeEndian>::parse(tracer)?;
    let offset_of = |name| Some(elf.section_by_name(name)?.file_range()?.0 as usize);
    let (strings, hashes) = offset_of(".dynstr").zip(offset_of(".hash")).context(MISSING)?;
    let export = |is_it: &dyn Fn(&str) -> bool| {
        elf.dynamic_symbols().find(|it| !it.is_undefined() && it.name().is_ok_and(is_it))
    };
    let mut renamed = Vec::new();
    let mut rename = |placeholder: &str, name: &str| {
        let symbol = export(&|it| it.starts_with(placeholder)).context(MISSING)?;
        let start = strings + symbol.elf_symbol().st_name(NativeEndian) as usize;
        renamed.push((symbol.index().0, start, format!("{name}\0")));
        anyhow::Ok(())
    };
    rename(DLSYM_PLACEHOLDER, "dlsym")?;
    let mut declarations = Vec::new();
    for (index, DeclaredFunction { name, declaration, .. }) in functions.iter().enumerate() {
        if functions[..index].iter().all(|earlier| earlier.name != *name) {
            rename(&format!("{PLACEHOLDER}{index:02o}"), name)?;
        }
        // Its hook passes on as many words as any of its declarations says.
        let stack_words = functions
            .iter()
            .filter(|it| it.name == *name)
            .map(|it| it.declaration.stack_words)
            .max()
            .unwrap_or(0);
        let own_hook = export(&|it| it == name).map_or(0, |symbol| symbol.address());
        declarations.extend(Declaration { own_hook, stack_words, ..*declaration }.bytes());
    }
    let table = export(&|it| it == DECLARATIONS).context(MISSING)?;
    let data = elf.section_by_index(table.section_index().context(MISSING)?)?;
    let start = (data.file_range().context(MISSING)?.0 + table.address() - data.address()) as usize;
    copy[start..][..declarations.len()].copy_from_slice(&declarations);

    // The loader takes the first symbol in a chain that has the name, so the renamed ones go in last.
    let mut names = Vec::from_iter(
        elf.dynamic_symbols().map(|it| (it.index().0, it.name_bytes().unwrap_or_default())),
    );
    for (index, start, name) in &renamed {
        copy[*start..][..name.len()].copy_from_slice(name.as_bytes());
        names.retain(|(other, _)| other != index);
        names.push((*index, name.trim_end_matches('\0').as_bytes()));
    }
    rehash(&mut copy[hashes..], &names);
    Ok(copy)
}

/// The table has its two lengths, the first symbol of each bucket, and the next of each symbol.
fn rehash(table: &mut [u8], names: &[(usize, &[u8])]) {
    let words = table.as_chunks_mut::<4>().0;
    let count = u32::from_ne_bytes(words[0]) as usize;
    let (buckets, next) = words[2..].split_at_mut(count);
    buckets.fill([0; 4]);
    for &(index, name) in names {
        let bucket = &mut buckets[object::elf::hash(name) as usize % count];
        next[index] = std::mem::replace(bucket, (index as u32).to_ne_bytes());
    }
}
