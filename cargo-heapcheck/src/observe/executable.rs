//! Tells from a program's file whether it can be traced, and whether it has debug info.

#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use object::read::elf::ProgramHeader;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

use super::debug_info::{DebugInfo, has_debug_info};
use super::elf::{self, Elf, SymbolTable};
use super::entry_points::{EntryPoints, Hooks};
use super::origin::{LOADER_PREFIX, module_name};
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::model::std_internals;
use crate::os::{arch, privileges};

/// For each sanitizer, a symbol that shows its presence, and its name.
const SANITIZERS: [(&str, &str); 5] = [
    ("__asan_init", "AddressSanitizer"),
    ("__hwasan_init", "HWAddressSanitizer"),
    ("__tsan_init", "ThreadSanitizer"),
    ("__msan_init", "MemorySanitizer"),
    ("__lsan_init", "LeakSanitizer"),
];

/// Finds the file that executing `program` would run.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        // Unlike `which`, this accepts a file that is not executable, so that it can be inspected.
        return Path::new(program).is_file().then(|| program.into());
    }
    which::which(program).ok()
}

/// Whether this machine can run the file, traced or not.
pub fn is_native(path: &Path) -> bool {
    first_bytes::<20>(path).is_some_and(|header| {
        header.starts_with(b"\x7fELF\x02") && header[18..] == arch::ELF_MACHINE
    })
}

fn first_bytes<const N: usize>(path: &Path) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    File::open(path).ok()?.read_exact(&mut bytes).ok()?;
    Some(bytes)
}

/// Fails if the file is known to defeat the tracer. A script passes: its interpreter is traced.
pub fn inspect(path: &Path) -> Result<(), MeasureError> {
    let program = module_name(path);
    if privileges::are_changed_by(path) {
        return Err(MeasureError::ChangesPrivileges { program });
    }
    if first_bytes(path) != Some(*b"\x7fELF") {
        return Ok(());
    }
    let Some(elf) = elf::open(path).filter(|elf| elf.architecture() == arch::ARCHITECTURE) else {
        return Err(MeasureError::UnsupportedProgram { program, loader: None });
    };
    match interpreter(&elf) {
        // The loader itself has no interpreter, and can be run as a program.
        None if program.starts_with(LOADER_PREFIX) => {}
        None => return Err(MeasureError::StaticallyLinked { program }),
        Some(loader) if !loader.contains(LOADER_PREFIX) => {
            return Err(MeasureError::UnsupportedProgram { program, loader: Some(loader) });
        }
        Some(_) => {}
    }
    refuse_sanitizers(&elf, program)?;
    EntryPoints::of(&elf, path, Hooks::Exported).map(drop)
}

/// Fails as [`inspect`] does, and also if the file's tests cannot be repeated.
pub fn inspect_test(path: &Path, harness: Harness) -> Result<(), MeasureError> {
    inspect(path)?;
    // Where it cannot catch a panic, libtest runs each test in a child process.
    if harness == Harness::Libtest && elf::open(path).is_some_and(|elf| panics_abort(&elf)) {
        return Err(MeasureError::PanicAbortTests { program: module_name(path) });
    }
    Ok(())
}

/// Whether a program uses the system's unwinder for backtraces, but never to unwind.
fn panics_abort(elf: &Elf) -> bool {
    let imports = |wanted: &str| elf.dynamic_symbols().any(|symbol| symbol.name() == Ok(wanted));
    imports("_Unwind_Backtrace") && !imports("_Unwind_RaiseException")
}

fn refuse_sanitizers(elf: &Elf, program: String) -> Result<(), MeasureError> {
    for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
        let Ok(name) = symbol.name_bytes() else { continue };
        if let Some((_, sanitizer)) =
            SANITIZERS.iter().find(|(marker, _)| marker.as_bytes() == name)
        {
            return Err(MeasureError::Sanitized { program, sanitizer });
        }
    }
    Ok(())
}

/// Returns the path of the dynamic loader that a program asks for.
fn interpreter(elf: &Elf) -> Option<String> {
    let mut headers = elf.elf_program_headers().iter();
    let path = headers.find_map(|header| header.interpreter(NativeEndian, elf.data()).ok()?)?;
    Some(String::from_utf8_lossy(path).into_owned())
}

/// Whether a Rust program has debug info for its own crate, in its file or beside it.
pub fn has_own_debug_info(path: &Path) -> bool {
    let read = || {
        let program = elf::open(path)?;
        let separate =
            if has_debug_info(&program) { None } else { elf::debug_file(&program, path) };
        let functions = SymbolTable::of([&program].into_iter().chain(&separate), SymbolKind::Text);
        Some(
            DebugInfo::of(separate.as_ref().unwrap_or(&program), path)?
                .describes_root_crate(&functions),
        )
    };
    read().unwrap_or(false)
}

/// Whether a binary is one in which rustdoc has merged several doctests.
pub fn has_merged_doctests(binary: &Path) -> bool {
    std::fs::read(binary)
        .is_ok_and(|file| memchr::memmem::find(&file, b"RUSTDOC_DOCTEST_RUN_NB_TEST").is_some())
}

/// Tells what runs the tests of a target that has `harness = false`.
pub fn harness(binary: &Path) -> Harness {
    let Some(elf) = elf::open(binary) else { return Harness::Other };
    let mut names = elf.symbols().filter_map(|symbol| symbol.name().ok());
    if names.any(|name| std_internals::is_custom_test_boundary(name, elf::demangle)) {
        Harness::Mimic
    } else {
        Harness::Other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_without_a_slash_is_searched_for() {
        assert!(locate("sh".as_ref()).is_some_and(|path| is_native(&path)));
        assert_eq!(locate("./sh".as_ref()), None);
    }
}
