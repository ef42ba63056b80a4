//! Opens an ELF file, its tables of symbols, and its separate debug info.

#![forbid(unsafe_code)]

use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

use crate::model::std_internals;
use crate::os::mmap;

/// A parsed ELF file, which stays mapped until the command ends.
pub type Elf = ElfFile64<'static, NativeEndian>;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Opens a file, or returns `None` unless it is a readable 64-bit ELF file. It stays mapped until
/// the command ends, so callers open each file once.
pub fn open(path: &Path) -> Option<Elf> {
    Elf::parse(mmap::binary(path).ok()?).ok()
}

/// Whether a file is an executable, and not a library.
pub fn is_program(elf: &Elf) -> bool {
    let mut headers = elf.elf_program_headers().iter();
    headers.any(|header| header.p_type(NativeEndian) == object::elf::PT_INTERP)
}

/// Returns a file's build id, which is empty if it has none.
pub fn build_id(elf: &Elf) -> &'static [u8] {
    elf.build_id().ok().flatten().unwrap_or_default()
}

/// Opens the file that holds a stripped binary's debug info, by build id or by `.gnu_debuglink`.
pub fn debug_file(elf: &Elf, path: &Path) -> Option<Elf> {
    let id = build_id(elf);
    let mut candidates: Vec<PathBuf> = Vec::new();
    if let [first, rest @ ..] = id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), path.parent()) {
        let name = &*String::from_utf8_lossy(name);
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        candidates
            .extend([folder, &folder.join(".debug"), &mirrored].map(|folder| folder.join(name)));
    }
    candidates
        .iter()
        .filter(|candidate| *candidate != path)
        .filter_map(|path| open(path))
        .find(|debug| build_id(debug) == id)
}

/// The symbols of one kind in the order of their addresses, with their names still mangled.
pub struct SymbolTable(Vec<(Range<u64>, &'static str)>);

impl SymbolTable {
    pub fn of<'a>(files: impl IntoIterator<Item = &'a Elf>, kind: SymbolKind) -> Self {
        let mut table = Vec::new();
        for symbol in files.into_iter().flat_map(|elf| elf.dynamic_symbols().chain(elf.symbols())) {
            if symbol.kind() == kind
                && symbol.size() > 0
                && !symbol.is_undefined()
                && let Ok(name) = symbol.name()
            {
                let start = symbol.address();
                table.push((start..start.saturating_add(symbol.size()), name));
            }
        }
        // Of several names for one thing, `strdup` reads better than `__strdup`.
        table.sort_unstable_by_key(|(range, name)| {
            (range.start, name.starts_with('_'), name.len(), *name)
        });
        table.dedup_by_key(|(range, _)| range.start);
        Self(table)
    }

    /// Whether these are the functions of a Rust program that was built without optimisation.
    pub fn is_unoptimised_rust(&self) -> bool {
        let symbols = self.0.iter().map(|&(_, symbol)| symbol);
        symbols
            .filter(|symbol| symbol.contains(std_internals::TERMINATION_SYMBOL))
            .any(|symbol| std_internals::converts_result_of_main(&demangle(symbol)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &'static str)> {
        self.0.iter().cloned()
    }

    /// Returns the symbol that covers an address.
    pub fn at(&self, address: u64) -> Option<&'static str> {
        self.with_start_at(address).map(|(name, _)| name)
    }

    /// Returns that symbol, and the address at which it starts.
    pub fn with_start_at(&self, address: u64) -> Option<(&'static str, u64)> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, name) = self.0[..after].last()?;
        range.contains(&address).then_some((name, range.start))
    }
}

/// Demangles a symbol: to a Rust name without its hash, a C++ name with its arguments, or a C name
/// without its version.
pub fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    if name.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(cpp) = symbol.demangle()
    {
        return cpp;
    }
    name.split('@').next().unwrap_or(name).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_rust_cpp_and_c_are_demangled() {
        assert_eq!(demangle("_ZN3app5parse17h0123456789abcdefE"), "app::parse");
        assert_eq!(demangle("_ZN2ns3addEi"), "ns::add(int)");
        assert_eq!(demangle("memcpy@@GLIBC_2.14"), "memcpy");
    }
}
