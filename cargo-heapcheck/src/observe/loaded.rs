//! Finds where a running process has loaded its executable and its libraries.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSymbol};

use super::binary::Binary;
use super::sites::Call;
use super::symbols::Symbols;
use crate::os::mappings::Mapping;

/// A binary at its place in a process's memory.
pub struct Loaded {
    pub binary: Arc<Binary>,
    pub range: Range<u64>,
    /// What the loader has added to the binary's link-time addresses.
    pub bias: u64,
}

impl Loaded {
    /// Returns the symbol of the static at an address in memory.
    pub fn static_at(&self, address: u64) -> Option<&'static str> {
        self.binary.static_at(address.wrapping_sub(self.bias))
    }

    /// Returns the address in memory of a symbol, exported or not.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let own = || self.binary.elf.symbol_by_name(name);
        self.export(name).or_else(|| Some(own()?.address().wrapping_add(self.bias)))
    }

    /// Returns the address in memory of a symbol that the binary exports.
    pub fn export(&self, name: &str) -> Option<u64> {
        let mut exports = self.binary.elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        let symbol = exports.find(|symbol| symbol.name() == Ok(name))?;
        Some(symbol.address().wrapping_add(self.bias))
    }
}

/// The binaries that a process has loaded, in the order of their addresses.
#[derive(Default)]
pub struct Modules(pub Vec<Loaded>);

impl Modules {
    pub fn of(mappings: &[Mapping], symbols: &Symbols) -> Self {
        let mut modules: Vec<Loaded> = Vec::new();
        for (index, first) in mappings.iter().enumerate() {
            let start = first.range.start;
            if first.offset == 0
                && first.name.starts_with('/')
                && modules.last().is_none_or(|last| last.range.end <= start)
                && has_code(&first.name, &mappings[index..])
                && let Some(binary) = symbols.binary(Path::new(&first.name))
            {
                let bias = start.wrapping_sub(binary.extent.start);
                let range = start..bias.wrapping_add(binary.extent.end);
                modules.push(Loaded { binary, range, bias });
            }
        }
        Self(modules)
    }

    /// Returns the module that an address lies in.
    pub fn at(&self, address: u64) -> Option<&Loaded> {
        let after = self.0.partition_point(|module| module.range.start <= address);
        self.0[..after].last().filter(|module| module.range.contains(&address))
    }

    /// Returns the first module whose file name begins with `prefix`.
    pub fn named(&self, prefix: &str) -> Option<&Loaded> {
        self.0.iter().find(|module| module.binary.name.starts_with(prefix))
    }

    /// Whether any module has or uses C++ type information.
    pub fn have_classes(&self) -> bool {
        self.0.iter().any(|module| module.binary.has_classes)
    }

    /// Converts an address of code in memory to the form in which its symbol is looked up.
    pub fn call(&self, address: u64) -> Call {
        match self.at(address) {
            Some(loaded) => Call {
                module: Some(Arc::clone(&loaded.binary.module)),
                address: address.wrapping_sub(loaded.bias),
            },
            None => Call { module: None, address },
        }
    }
}

/// Whether the file that `mappings` begin with has an executable mapping, before any other file's.
fn has_code(path: &str, mappings: &[Mapping]) -> bool {
    mappings
        .iter()
        .take_while(|mapping| mapping.name == path || mapping.is_anonymous())
        .any(|mapping| mapping.name == path && mapping.allows('x'))
}
