//! Finds the functions of the allocator that a module has of its own, for the tracer to patch.

#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use heapcheck_tracer::patch::{Action, MARK, Patch, Placement, Role, STUB_BYTES};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

use super::allocator_hint;
use super::elf::{self, Elf};
use super::origin::module_name;
use crate::model::allocators::{self, Allocator};
use crate::model::error::MeasureError;
use crate::os::arch::Function;

/// All the ways into a module's own allocator, by their link-time addresses.
#[derive(Default)]
pub struct EntryPoints(BTreeMap<u64, (Function<'static>, Role)>);

/// How the calls of an allocator reach the tracer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hooks {
    /// It is preloaded, so its exports come before those of any library.
    Exported,
    /// It has come later, so `malloc` itself is patched, also in glibc.
    OnlyPatches,
}

/// A symbol that a module defines.
struct Definition {
    name: &'static str,
    address: u64,
    size: u64,
    is_function: bool,
}

impl EntryPoints {
    /// Fails if the module has an allocator of which some function could not be patched.
    pub fn of(elf: &Elf, path: &Path, hooks: Hooks) -> Result<Self, MeasureError> {
        let separate = if elf.symbol_table().is_none() { elf::debug_file(elf, path) } else { None };
        let files = || [elf].into_iter().chain(&separate);
        let all = || files().flat_map(definitions);
        // That leaves few of a Rust program's.
        let is_plain = |symbol: &Definition| {
            !symbol.name.starts_with("_ZN")
                || allocators::shown_by(symbol.name, symbol.is_function).is_some()
        };
        let symbols = Vec::from_iter(all().filter(is_plain));
        let known = BTreeSet::from_iter(
            symbols
                .iter()
                .filter_map(|symbol| allocators::shown_by(symbol.name, symbol.is_function)),
        );
        let program = module_name(path);
        if known.is_empty()
            && files().all(|file| file.symbol_table().is_none())
            && let Some(allocator) = allocator_hint::hidden_allocator(elf)
        {
            return Err(MeasureError::StrippedAllocator { program, allocator });
        }

        // The tracer's exported hooks come before a library's, and after an executable's.
        let exports_malloc = allocator_hint::exports_malloc(elf);
        let is_behind_hooks = exports_malloc && !elf::is_program(elf) && hooks == Hooks::Exported;
        let is_plain_malloc = exports_malloc && known.is_empty() && hooks == Hooks::OnlyPatches;
        let role_of = |name: &str| {
            if is_plain_malloc {
                allocators::role_of_basic(name)
            } else {
                role_in_known(name, &known, is_behind_hooks)
            }
        };
        let functions = || symbols.iter().filter(|symbol| symbol.is_function);
        let mut found =
            Vec::from_iter(functions().filter_map(|symbol| Some((symbol, role_of(symbol.name)?))));
        let shims = Vec::from_iter(
            functions().filter_map(|symbol| Some((symbol, allocators::role_of_shim(symbol.name)?))),
        );
        let is_unoptimised = |symbol: &Definition| {
            let first = code_of(elf, symbol).and_then(|shim| shim.callees().next());
            first.is_some_and(|callee| {
                all().any(|other| other.address == callee && allocators::makes_layout(other.name))
            })
        };
        // With optimisation, some calls of a shim are inlined.
        if shims
            .iter()
            .any(|(symbol, role)| role.action == Action::Release && is_unoptimised(symbol))
        {
            found.extend(shims);
        }

        let mut entry_points = Self::default();
        for (symbol, role) in found {
            let function = code_of(elf, symbol).filter(|function| {
                function.moved(function.address.wrapping_add(1 << 24)).is_some()
            });
            let Some(function) = function else {
                return Err(MeasureError::UnpatchableAllocator {
                    program,
                    function: elf::demangle(symbol.name),
                });
            };
            entry_points.0.entry(symbol.address).or_insert((function, role));
        }
        Ok(entry_points)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the contents of an island, unless it is out of reach.
    pub fn island(&self, [bias, island]: Placement) -> Option<Vec<u8>> {
        let mut contents = Vec::new();
        for &(function, role) in self.0.values() {
            let function = Function { address: function.address.checked_add(bias)?, ..function };
            let patch = Patch {
                moved: function.moved(island.checked_add(contents.len() as u64)?)?,
                stub: [0; STUB_BYTES],
                function: function.address + function.jump_offset() as u64,
                role,
                own_bytes: *function.code[function.jump_offset()..].first_chunk()?,
                mark: MARK,
            };
            contents.extend(patch.to_bytes());
        }
        Some(contents)
    }
}

/// Returns a function's role in one of the `known` allocators, which come with their prefixes.
fn role_in_known(
    name: &str,
    known: &BTreeSet<(Allocator, &str)>,
    is_behind_hooks: bool,
) -> Option<Role> {
    if known.is_empty() {
        return None;
    }
    if allocators::is_standard(name) {
        return allocators::role_of(name).filter(|_| !is_behind_hooks);
    }
    // Without a prefix, only jemalloc's own names are safe from being the program's.
    let mut unprefixed = known.iter().filter_map(|(_, prefix)| name.strip_prefix(prefix));
    let own = unprefixed.find(|rest| *rest != name || name.ends_with("allocx"));
    allocators::role_of_unusual(name).or_else(|| allocators::role_of(own?))
}

fn definitions(elf: &Elf) -> impl Iterator<Item = Definition> {
    let defined = elf.dynamic_symbols().chain(elf.symbols()).filter(ObjectSymbol::is_definition);
    defined.filter_map(|symbol| {
        Some(Definition {
            name: symbol.name().ok()?,
            address: symbol.address(),
            size: symbol.size(),
            is_function: symbol.kind() == SymbolKind::Text,
        })
    })
}

fn code_of(elf: &Elf, &Definition { address, size, .. }: &Definition) -> Option<Function<'static>> {
    let section = elf.sections().find(|section| {
        section.kind() == SectionKind::Text
            && address.wrapping_sub(section.address()) < section.size()
    })?;
    let code = section.data().ok()?.get((address - section.address()) as usize..)?;
    Some(Function { address, size, code })
}
