//! Reads what the file of an executable or a library says about the memory that it will have.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::read::elf::ProgramHeader;
use object::{NativeEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::allocator_hint::AllocatorHint;
use super::elf::{self, Elf, SymbolTable};
use super::origin::module_name;
use super::sites::Module;
use crate::model::executors;
use crate::model::std_internals::{self, LIBTEST_MAIN, OLDEST_REPEATABLE_MAIN};
use crate::os::memory::page_size;

/// A function of fewer bytes has no room for the tracer's detour.
const LEAST_FOR_DETOUR: u64 = heapcheck_tracer::patch::JUMP_BYTES as u64;

/// The opened file of an executable or a library.
///
/// Its addresses are link-time addresses: those in the file, before the loader adds a bias.
pub struct Binary {
    pub name: String,
    pub elf: Elf,
    pub module: Arc<Module>,
    /// The addresses that its segments span.
    pub extent: Range<u64>,
    /// The size of its block of thread-locals, in bytes.
    pub thread_locals_size: u64,
    /// Whether it has or uses C++ type information.
    pub has_classes: bool,
    allocator_hint: OnceLock<AllocatorHint>,
    variables: OnceLock<Variables>,
    shutdowns: OnceLock<Vec<u64>>,
    repeated_function: OnceLock<Option<u64>>,
}

struct Variables {
    statics: SymbolTable,
    thread_locals: SymbolTable,
}

impl Binary {
    /// Opens a file. Returns `None` unless it is an ELF file that can be loaded.
    pub fn open(path: &Path) -> Option<Self> {
        let elf = elf::open(path)?;
        let segments = |kind| {
            let headers = elf.elf_program_headers().iter();
            headers.filter(move |header| header.p_type(NativeEndian) == kind).map(|header| {
                let start = header.p_vaddr(NativeEndian);
                start..start.saturating_add(header.p_memsz(NativeEndian))
            })
        };
        let start = segments(object::elf::PT_LOAD).map(|segment| segment.start).min()?;
        let end = segments(object::elf::PT_LOAD).map(|segment| segment.end).max()?;
        let thread_locals_size =
            segments(object::elf::PT_TLS).map(|segment| segment.end - segment.start).sum();
        let build_id = elf::build_id(&elf).to_vec();
        Some(Self {
            name: module_name(path),
            module: Arc::new(Module { path: path.to_owned(), build_id }),
            extent: start / page_size() * page_size()..end,
            thread_locals_size,
            has_classes: has_type_information(&elf),
            allocator_hint: OnceLock::new(),
            variables: OnceLock::new(),
            shutdowns: OnceLock::new(),
            repeated_function: OnceLock::new(),
            elf,
        })
    }

    pub(super) fn allocator_hint(&self) -> AllocatorHint {
        *self.allocator_hint.get_or_init(|| AllocatorHint::of(&self.elf))
    }

    /// Returns the addresses of the functions that shut an async runtime down.
    pub fn shutdowns(&self) -> &[u64] {
        self.shutdowns.get_or_init(|| {
            let shuts_down = |name: &str| {
                (name.contains("Runtime") || name.contains("LocalSet"))
                    && name.contains("Drop")
                    && executors::shuts_down(&elf::demangle(name))
            };
            self.detour_targets(shuts_down).collect()
        })
    }

    /// Returns the address of the function of libtest to repeat, if std is too old to repeat `main`.
    pub fn repeated_function(&self) -> Option<u64> {
        *self.repeated_function.get_or_init(|| {
            let compilers =
                String::from_utf8_lossy(self.elf.section_by_name(".comment")?.data().ok()?);
            if std_internals::minor_version(&compilers, "rustc version")? >= OLDEST_REPEATABLE_MAIN
            {
                return None;
            }
            let is_wanted =
                |name: &str| name.contains("test_main") && elf::demangle(name) == LIBTEST_MAIN;
            self.detour_targets(is_wanted).next()
        })
    }

    /// Returns the addresses of the functions with a wanted symbol that have room for a detour.
    fn detour_targets(&self, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = u64> {
        let symbols = self.elf.symbols().filter(|symbol| symbol.size() >= LEAST_FOR_DETOUR);
        let wanted = symbols.filter(move |symbol| symbol.name().is_ok_and(is_wanted));
        wanted.map(|symbol| symbol.address())
    }

    /// Opens the file that has its symbols, if it has been stripped of them.
    pub fn separate_symbols(&self) -> Option<Elf> {
        if self.elf.symbol_table().is_some() {
            return None;
        }
        elf::debug_file(&self.elf, &self.module.path)
    }

    fn variables(&self) -> &Variables {
        self.variables.get_or_init(|| {
            let separate = self.separate_symbols();
            let table = |kind| SymbolTable::of([&self.elf].into_iter().chain(&separate), kind);
            Variables { statics: table(SymbolKind::Data), thread_locals: table(SymbolKind::Tls) }
        })
    }

    /// Lists the addresses and the symbol of each static.
    pub fn statics(&self) -> impl Iterator<Item = (Range<u64>, &'static str)> {
        self.variables().statics.iter()
    }

    /// Returns the symbol of the static at an address.
    pub fn static_at(&self, address: u64) -> Option<&'static str> {
        self.variables().statics.at(address)
    }

    /// Returns the symbol of the thread-local at an offset into its block, and where that starts.
    pub fn thread_local_at(&self, offset: u64) -> Option<(&'static str, u64)> {
        self.variables().thread_locals.with_start_at(offset)
    }
}

/// Whether a file mentions the vtable of one of the C++ ABI's classes of type information.
fn has_type_information(elf: &Elf) -> bool {
    let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
    symbols
        .any(|symbol| symbol.name_bytes().is_ok_and(|name| name.starts_with(b"_ZTVN10__cxxabiv1")))
}
