//! Finds the files that a process has its code from.
//!
//! The path of a mapping may lead to another file: after a rebuild, or from outside a container.
//! That one would give wrong names, and breakpoints in the middle of instructions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::ELFMAG;
use tempfile::TempDir;

use crate::observe::binary::Binary;
use crate::observe::loaded::Modules;
use crate::observe::symbols::Symbols;
use crate::os::arch::PAGE;
use crate::os::mappings::Mapping;
use crate::os::memory::Memory;

/// A file's device, inode and time of writing.
type Version = (u64, u64, i64, i64);

pub struct Binaries<'a> {
    pub symbols: &'a Symbols,
    /// Symbols are kept by path, so no two versions share one.
    paths: RefCell<BTreeMap<Version, PathBuf>>,
    /// Files that are held open, each with a link to it that has its usual name.
    links: RefCell<Vec<(File, TempDir)>>,
    missing: RefCell<BTreeSet<String>>,
}

impl<'a> Binaries<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        let (paths, links, missing) = Default::default();
        Self { symbols, paths, links, missing }
    }

    /// Leaves out those whose file cannot be found.
    pub fn modules(&self, pid: u32, memory: &Memory, mut mappings: Vec<Mapping>) -> Modules {
        let with_code = mappings.iter().filter(|it| it.allows('x') && it.name.starts_with('/'));
        let mut paths = BTreeMap::from_iter(with_code.map(|it| (it.name.clone(), String::new())));
        for mapping in &mut mappings {
            let Some(path) = paths.get_mut(&mapping.name) else { continue };
            if mapping.offset == 0 {
                let found = self.find(pid, memory, mapping).unwrap_or_default();
                *path = found.to_string_lossy().into_owned();
            }
            mapping.name.clone_from(path);
        }
        Modules::of(&mappings, self.symbols)
    }

    /// What a user should know of the files that were not found.
    pub fn notes(&self) -> Vec<String> {
        let note = |name| {
            format!(
                "the functions of {name} are unknown: its file is gone, has changed, cannot be read or is not for x86-64"
            )
        };
        self.missing.borrow().iter().map(note).collect()
    }

    fn find(&self, pid: u32, memory: &Memory, mapping: &Mapping) -> Option<PathBuf> {
        let name = mapping.name.trim_end_matches(" (deleted)");
        let mut head = [0; PAGE as usize];
        // Generated code can be in a file too.
        if memory.read(mapping.range.start, &mut head).is_err() || !head.starts_with(&ELFMAG) {
            return None;
        }
        let sources = [
            mapping.name.clone(),
            format!("/proc/{pid}/root{}", mapping.name),
            format!("/proc/{pid}/map_files/{:x}-{:x}", mapping.range.start, mapping.range.end),
            format!("/proc/{pid}/exe"),
        ];
        // Only root may follow a link in `map_files`, and `exe` is only for the program itself.
        let is_other = |source: &String| {
            source.ends_with("/exe")
                && std::fs::read_link(source).is_ok_and(|it| it != Path::new(&mapping.name))
        };
        let found = (sources.iter().filter(|source| !is_other(source)))
            .filter_map(|source| self.path(Path::new(source), Path::new(name)))
            .find(|path| self.symbols.binary(path).is_some_and(|it| begins_with(&it, &head)));
        if found.is_none() {
            self.missing.borrow_mut().insert(name.to_owned());
        }
        found
    }

    /// A path to the file at `source` that ends as `name` does, and outlasts the process.
    fn path(&self, source: &Path, name: &Path) -> Option<PathBuf> {
        let file = source.metadata().ok().filter(|it| it.is_file())?;
        let version = (file.dev(), file.ino(), file.mtime(), file.mtime_nsec());
        let mut paths = self.paths.borrow_mut();
        if !paths.contains_key(&version) {
            let is_free = source == name && paths.values().all(|known| known != name);
            paths.insert(version, if is_free { name.to_owned() } else { self.link(source, name)? });
        }
        paths.get(&version).cloned()
    }

    fn link(&self, source: &Path, name: &Path) -> Option<PathBuf> {
        let (file, folder) = (File::open(source).ok()?, TempDir::with_prefix("heapcheck-").ok()?);
        let link = folder.path().join(name.file_name()?);
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), &link).ok()?;
        self.links.borrow_mut().push((file, folder));
        Some(link)
    }
}

/// Whether a page of memory has the file's headers and build id. The rest of the page may be code
/// or data, which can change.
fn begins_with(binary: &Binary, head: &[u8]) -> bool {
    let (file, build_id) = (binary.elf.data(), &binary.module.build_id[..]);
    let headers =
        size_of_val(binary.elf.elf_header()) + size_of_val(binary.elf.elf_program_headers());
    let has_id = |bytes: &[u8]| {
        !build_id.is_empty() && bytes.windows(build_id.len()).any(|it| it == build_id)
    };
    file.starts_with(&head[..headers.min(head.len())])
        && (has_id(head) || !has_id(&file[..file.len().min(head.len())]))
}
