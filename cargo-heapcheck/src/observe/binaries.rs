//! Finds the files that a process has loaded its code from.
//!
//! The path of a mapping may lead to another file, after a rebuild or from outside a container.
//! That file would give wrong names, and breakpoints in the middle of instructions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use object::elf::ELFMAG;
use tempfile::TempDir;

use crate::observe::binary::Binary;
use crate::observe::loaded::Modules;
use crate::observe::symbols::Symbols;
use crate::os::mapped_files;
use crate::os::mappings::Mapping;
use crate::os::memory::Memory;

/// Identifies one version of one file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileVersion {
    device: u64,
    inode: u64,
    modified_seconds: i64,
    modified_nanoseconds: i64,
}

impl FileVersion {
    fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            modified_seconds: metadata.mtime(),
            modified_nanoseconds: metadata.mtime_nsec(),
        }
    }
}

/// The files of the code of processes that the command may not have started.
pub struct Binaries<'a> {
    pub symbols: &'a Symbols,
    /// The path of each version. No two share one, since symbols are cached by path.
    paths: RefCell<BTreeMap<FileVersion, PathBuf>>,
    /// Files that are kept open, each with a folder that holds a link to it under its usual name.
    links: RefCell<Vec<(File, TempDir)>>,
    /// The names of the files that could not be found.
    missing: RefCell<BTreeSet<String>>,
}

impl<'a> Binaries<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        Self {
            symbols,
            paths: RefCell::default(),
            links: RefCell::default(),
            missing: RefCell::default(),
        }
    }

    /// Returns the modules of a process, without those whose file cannot be found.
    pub fn modules(&self, pid: u32, memory: &Memory, mut mappings: Vec<Mapping>) -> Modules {
        let mut found_paths: BTreeMap<String, String> = mappings
            .iter()
            .filter(|mapping| mapping.allows('x') && mapping.name.starts_with('/'))
            .map(|mapping| (mapping.name.clone(), String::new()))
            .collect();
        for mapping in &mut mappings {
            let Some(path) = found_paths.get_mut(&mapping.name) else { continue };
            if mapping.offset == 0 {
                let found = self.find_file(pid, memory, mapping).unwrap_or_default();
                *path = found.to_string_lossy().into_owned();
            }
            mapping.name.clone_from(path);
        }
        Modules::of(&mappings, self.symbols)
    }

    /// Has the symbols take each of a process's files for the one that its mappings name.
    pub fn stand_in_for(&self, pid: u32, memory: &Memory, mappings: &[Mapping]) {
        for module in self.modules(pid, memory, mappings.to_vec()).0 {
            if let Some(first) =
                mappings.iter().find(|first| first.range.start == module.range.start)
            {
                self.symbols.substitute(Path::new(&first.name), module.binary);
            }
        }
    }

    /// Returns a note for the user on each file that was not found.
    pub fn notes(&self) -> Vec<String> {
        let note = |name| {
            format!(
                "the functions of {name} are unknown: its file is gone, has changed, cannot be read or is for another processor"
            )
        };
        self.missing.borrow().iter().map(note).collect()
    }

    /// Finds the file whose first page is mapped here.
    fn find_file(&self, pid: u32, memory: &Memory, mapping: &Mapping) -> Option<PathBuf> {
        let name = mapping.name.trim_end_matches(" (deleted)");
        let mut first_page = [0; 4096];
        // Generated code can be in a file too, but not in an ELF file.
        if memory.read(mapping.range.start, &mut first_page).is_err()
            || !first_page.starts_with(&ELFMAG)
        {
            return None;
        }
        for candidate in mapped_files::candidate_paths(pid, &mapping.name, &mapping.range) {
            if let Some(path) = self.lasting_path(&candidate, Path::new(name))
                && self
                    .symbols
                    .binary(&path)
                    .is_some_and(|binary| begins_with(&binary, &first_page))
            {
                return Some(path);
            }
        }
        self.missing.borrow_mut().insert(name.to_owned());
        None
    }

    /// Returns a path to the file at `source` that has the file name of `name`, and that still works
    /// after the process has ended.
    fn lasting_path(&self, source: &Path, name: &Path) -> Option<PathBuf> {
        let version = FileVersion::of(&source.metadata().ok().filter(Metadata::is_file)?);
        let mut paths = self.paths.borrow_mut();
        if let Some(known) = paths.get(&version) {
            return Some(known.clone());
        }
        let can_use_name = source == name && paths.values().all(|known| known != name);
        let path = if can_use_name { name.to_owned() } else { self.link(source, name)? };
        paths.insert(version, path.clone());
        Some(path)
    }

    fn link(&self, source: &Path, name: &Path) -> Option<PathBuf> {
        let file = File::open(source).ok()?;
        let folder = TempDir::with_prefix("heapcheck-").ok()?;
        let link = folder.path().join(name.file_name()?);
        symlink(mapped_files::path_of_open(&file), &link).ok()?;
        self.links.borrow_mut().push((file, folder));
        Some(link)
    }
}

/// Tells whether a page of memory has the binary's headers and build id. The rest of the page is not
/// compared, since it may be code or data that has changed.
fn begins_with(binary: &Binary, page: &[u8]) -> bool {
    let file = binary.elf.data();
    let build_id = &binary.module.build_id[..];
    let header_bytes =
        size_of_val(binary.elf.elf_header()) + size_of_val(binary.elf.elf_program_headers());
    let has_build_id = |bytes: &[u8]| {
        !build_id.is_empty() && bytes.windows(build_id.len()).any(|window| window == build_id)
    };
    file.starts_with(&page[..header_bytes.min(page.len())])
        && (has_build_id(page) || !has_build_id(&file[..file.len().min(page.len())]))
}
