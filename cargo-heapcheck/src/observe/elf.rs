//! Opens an ELF file, its tables of symbols, and its separate debug info.

#![allow(unsafe_code)]

use std::fs::File;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

pub type Elf = ElfFile64<'static, NativeEndian>;

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// `None` unless it is a readable 64-bit ELF file. It stays mapped until the command ends, so
/// callers open each file once.
pub fn open(path: &Path) -> Option<Elf> {
    let file = File::open(path).ok()?;
    // SAFETY: linkers and package managers replace a binary; they do not rewrite it in place.
    let map = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    Elf::parse(&**Box::leak(Box::new(map))).ok()
}

pub fn has_build_id(elf: &Elf, expected: &[u8]) -> bool {
    elf.build_id().ok().flatten().unwrap_or_default() == expected
}

/// The file that holds a stripped binary's debug info, by build id or by `.gnu_debuglink`.
pub fn debug_file(elf: &Elf, path: &Path) -> Option<Elf> {
    let build_id = elf.build_id().ok().flatten().unwrap_or_default();
    let mut candidates: Vec<PathBuf> = Vec::new();
    if let [first, rest @ ..] = build_id {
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
        .find(|debug| has_build_id(debug, build_id))
}

/// Symbols of one kind by address, with their names still mangled.
pub struct Table(Vec<(std::ops::Range<u64>, &'static str)>);

impl Table {
    pub fn of<'a>(files: impl IntoIterator<Item = &'a Elf>, kind: SymbolKind) -> Self {
        let symbols = files.into_iter().flat_map(|elf| elf.dynamic_symbols().chain(elf.symbols()));
        let defined = symbols
            .filter(|symbol| symbol.kind() == kind && symbol.size() > 0 && !symbol.is_undefined());
        let range = |start: u64, size: u64| start..start.saturating_add(size);
        let mut table: Vec<_> = defined
            .filter_map(|symbol| {
                Some((range(symbol.address(), symbol.size()), symbol.name().ok()?))
            })
            .collect();
        // Of several names for one thing, `strdup` reads better than `__strdup`.
        table.sort_unstable_by_key(|(range, name)| {
            (range.start, name.starts_with('_'), name.len(), *name)
        });
        table.dedup_by_key(|(range, _)| range.start);
        Self(table)
    }

    /// Whether this is a Rust program built without optimisation, which alone keeps as a function
    /// the trivial step from `main`'s result to the exit status.
    pub fn is_unoptimised_rust(&self) -> bool {
        let candidates = self.0.iter().filter(|(_, name)| name.contains("Termination"));
        candidates.map(|(_, name)| demangle(name)).any(|name| {
            ["()", "std::process::ExitCode"]
                .iter()
                .any(|it| name == format!("<{it} as std::process::Termination>::report"))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (std::ops::Range<u64>, &'static str)> {
        self.0.iter().cloned()
    }

    pub fn at(&self, address: u64) -> Option<&'static str> {
        let (range, name) =
            &self.0[self.0.partition_point(|(range, _)| range.start <= address).checked_sub(1)?];
        range.contains(&address).then_some(name)
    }
}

/// A Rust name without its hash, a C++ name with its arguments, or a C name without its version.
pub fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    cpp.flatten().unwrap_or_else(|| name.split('@').next().unwrap_or(name).to_owned())
}
