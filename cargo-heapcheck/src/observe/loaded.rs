//! The executable and the libraries of a running process, and what their files say of its memory.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use object::read::elf::ProgramHeader;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

use super::allocator::Suspicion;
use super::elf::{self, Elf, Table};
use super::memory::{Mapping, PAGE};
use super::sites::{Call, Module};
use super::symbols::{Symbols, module_name};

/// A file of code, wherever it is loaded.
pub struct Binary {
    pub name: String,
    pub elf: Elf,
    pub module: Arc<Module>,
    /// Of its segments, in its own terms.
    extent: Range<u64>,
    /// The size of its block of thread-locals.
    pub thread_locals: u64,
    /// Whether it has or uses C++ type information.
    pub has_classes: bool,
    pub allocator: OnceLock<Suspicion>,
    /// Its statics and its thread-locals.
    variables: OnceLock<[Table; 2]>,
}

impl Binary {
    pub fn open(path: &Path) -> Option<Self> {
        let elf = elf::open(path)?;
        let segments = |kind| {
            let headers = elf.elf_program_headers().iter();
            headers.filter(move |header| header.p_type(NativeEndian) == kind).map(|header| {
                let start = header.p_vaddr(NativeEndian);
                start..start.saturating_add(header.p_memsz(NativeEndian))
            })
        };
        let loaded = || segments(object::elf::PT_LOAD);
        let extent =
            loaded().map(|it| it.start).min()? / PAGE * PAGE..loaded().map(|it| it.end).max()?;
        let thread_locals = segments(object::elf::PT_TLS).map(|it| it.end - it.start).sum();
        let build_id = elf.build_id().ok().flatten().unwrap_or_default().to_vec();
        let module = Arc::new(Module { path: path.to_owned(), build_id });
        let (name, variables) = (module_name(path), OnceLock::new());
        let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
        let has_classes = symbols
            .any(|it| it.name_bytes().is_ok_and(|name| name.starts_with(b"_ZTVN10__cxxabiv1")));
        Some(Self {
            name,
            elf,
            module,
            extent,
            thread_locals,
            has_classes,
            allocator: OnceLock::new(),
            variables,
        })
    }

    /// The file that has its symbols, if it has been stripped of them.
    pub fn separate_symbols(&self) -> Option<Elf> {
        self.elf.symbol_table().is_none().then(|| elf::debug_file(&self.elf, &self.module.path))?
    }

    fn variables(&self) -> &[Table; 2] {
        self.variables.get_or_init(|| {
            let separate = self.separate_symbols();
            [SymbolKind::Data, SymbolKind::Tls]
                .map(|kind| Table::of([&self.elf].into_iter().chain(&separate), kind))
        })
    }

    /// Each with its place in the file's own terms, and its symbol.
    pub fn statics(&self) -> impl Iterator<Item = (Range<u64>, &'static str)> {
        self.variables()[0].iter()
    }

    /// The symbol of the thread-local at an offset into its block.
    pub fn thread_local(&self, offset: u64) -> Option<&'static str> {
        self.variables()[1].at(offset)
    }
}

pub struct Loaded {
    pub binary: Arc<Binary>,
    pub range: Range<u64>,
    /// An address in memory, less this, is one in the file's own terms.
    pub bias: u64,
}

impl Loaded {
    /// The symbol of the static at an address.
    pub fn variable(&self, address: u64) -> Option<&'static str> {
        self.binary.variables()[0].at(address.wrapping_sub(self.bias))
    }

    /// The address of a symbol that it exports.
    pub fn export(&self, name: &str) -> Option<u64> {
        let mut exports = self.binary.elf.dynamic_symbols().filter(|it| !it.is_undefined());
        Some(exports.find(|it| it.name() == Ok(name))?.address().wrapping_add(self.bias))
    }
}

/// In the order of their addresses.
#[derive(Default)]
pub struct Modules(pub Vec<Loaded>);

impl Modules {
    pub fn of(mappings: &[Mapping], symbols: &Symbols) -> Self {
        let mut modules: Vec<Loaded> = Vec::new();
        for (index, first) in mappings.iter().enumerate() {
            let start = first.range.start;
            let has_code = || {
                let own = mappings[index..]
                    .iter()
                    .take_while(|it| it.name == first.name || it.is_anonymous());
                own.into_iter().any(|it| it.name == first.name && it.allows('x'))
            };
            if first.offset == 0
                && first.name.starts_with('/')
                && modules.last().is_none_or(|last| last.range.end <= start)
                && has_code()
                && let Some(binary) = symbols.binary(Path::new(&first.name))
            {
                let bias = start.wrapping_sub(binary.extent.start);
                modules.push(Loaded {
                    range: start..bias.wrapping_add(binary.extent.end),
                    bias,
                    binary,
                });
            }
        }
        Self(modules)
    }

    pub fn at(&self, address: u64) -> Option<&Loaded> {
        let after = self.0.partition_point(|module| module.range.start <= address);
        self.0[..after].last().filter(|module| module.range.contains(&address))
    }

    /// The module whose file name begins like this.
    pub fn named(&self, start: &str) -> Option<&Loaded> {
        self.0.iter().find(|module| module.binary.name.starts_with(start))
    }

    /// An address of code, as symbols are looked up.
    pub fn call(&self, address: u64) -> Call {
        let module = self.at(address);
        Call {
            module: module.map(|it| Arc::clone(&it.binary.module)),
            address: address.wrapping_sub(module.map_or(0, |it| it.bias)),
        }
    }
}
