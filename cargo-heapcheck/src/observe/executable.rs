//! Tells from a program's file whether it can be traced.

#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::read::elf::ProgramHeader;
use object::{Architecture, NativeEndian, Object, ObjectSymbol};

use super::elf::{self, Elf};
use super::symbols::module_name;
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::model::std_internals::{PANIC_ABORT_MAIN, TEST_BOUNDARIES};

const SANITIZERS: [(&str, &str); 5] = [
    ("__asan_init", "AddressSanitizer"),
    ("__hwasan_init", "HWAddressSanitizer"),
    ("__tsan_init", "ThreadSanitizer"),
    ("__msan_init", "MemorySanitizer"),
    ("__lsan_init", "LeakSanitizer"),
];

/// The file that executing `program` would run.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Path::new(program).is_file().then(|| program.into());
    }
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(is_executable)
}

/// Whether this machine can run the file, traced or not.
pub fn is_native(path: &Path) -> bool {
    let mut start = [0; 20];
    let is_read =
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && start.starts_with(b"\x7fELF\x02") && start[18..] == [62, 0]
}

/// Finds what is known to defeat the tracer. A script passes: its interpreter is traced.
pub fn inspect(path: &Path) -> Result<(), MeasureError> {
    inspect_for(path, false)
}

/// Also finds what defeats repeating.
pub fn inspect_test(path: &Path) -> Result<(), MeasureError> {
    inspect_for(path, true)
}

fn inspect_for(path: &Path, is_test: bool) -> Result<(), MeasureError> {
    let program = module_name(path);
    if changes_privileges(path) {
        return Err(MeasureError::ChangesPrivileges { program });
    }
    let mut magic = [0; 4];
    if std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_err()
        || magic != *b"\x7fELF"
    {
        return Ok(());
    }
    let Some(elf) = elf::open(path).filter(|elf| elf.architecture() == Architecture::X86_64) else {
        return Err(MeasureError::UnsupportedProgram { program, loader: None });
    };
    match interpreter(&elf) {
        // The loader itself has no interpreter, and can be run as a program.
        None if program.starts_with("ld-linux") => {}
        None => return Err(MeasureError::StaticallyLinked { program }),
        Some(loader) if !loader.contains("ld-linux") => {
            return Err(MeasureError::UnsupportedProgram { program, loader: Some(loader) });
        }
        Some(_) => {}
    }
    let aborting = memchr::memmem::Finder::new(PANIC_ABORT_MAIN);
    for symbol in
        elf.dynamic_symbols().chain(elf.symbols()).filter_map(|symbol| symbol.name_bytes().ok())
    {
        if let Some((_, sanitizer)) =
            SANITIZERS.iter().find(|(marker, _)| marker.as_bytes() == symbol)
        {
            return Err(MeasureError::Sanitized { program, sanitizer });
        }
        if is_test && symbol.len() < 80 && aborting.find(symbol).is_some() {
            return Err(MeasureError::PanicAbortTests { program });
        }
    }
    Ok(())
}

fn interpreter(elf: &Elf) -> Option<String> {
    let mut paths = elf
        .elf_program_headers()
        .iter()
        .filter_map(|header| header.interpreter(NativeEndian, elf.data()).ok().flatten());
    paths.next().map(|path| String::from_utf8_lossy(path).into_owned())
}

fn changes_privileges(path: &Path) -> bool {
    let Ok(file) = path.metadata() else { return false };
    let user = rustix::process::getuid();
    (file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw())
        || (file.mode() & libc::S_ISGID != 0 && file.gid() != rustix::process::getgid().as_raw())
        || (!user.is_root()
            && rustix::fs::getxattr(path, "security.capability", &mut [0u8; 64]).is_ok())
}

/// Tells what runs the tests of a target that has `harness = false`.
pub fn harness(binary: &Path) -> Harness {
    let elf = elf::open(binary);
    let mut names =
        elf.iter().flat_map(|elf| elf.symbols()).filter_map(|symbol| symbol.name().ok());
    let is_boundary = |name: &str| {
        (name.contains("run_single") || name.contains("perform"))
            && TEST_BOUNDARIES[1..].contains(&&*elf::demangle(name))
    };
    if names.any(is_boundary) { Harness::Mimic } else { Harness::Other }
}
