//! Notices a program whose allocations do not go through the `malloc` that the tracer hooks.

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustc_hash::FxHashMap;

use super::elf::{self, Functions};
use super::heap::Heap;
use super::sites::Call;
use super::symbols::{Symbols, module_name};
use crate::check::Obstacle;

/// libtest makes about 150 allocations before it starts a test. std makes a few that go straight
/// to the system, whatever the global allocator is.
const FEWEST_IN_HARNESS: u32 = 40;

/// In a stripped program, those few can be told only by their number.
const MOST_BOOKKEEPING_SITES: usize = 8;

/// A text that an allocator's code contains, even when stripped, and the allocator's name.
const KNOWN: [(&str, &str); 5] = [
    ("<jemalloc>", "jemalloc"),
    ("mimalloc: ", "mimalloc"),
    ("snmalloc", "snmalloc"),
    ("rpmalloc", "rpmalloc"),
    ("tcmalloc", "tcmalloc"),
];

/// Checks a test process after its first iteration. Whatever the allocator is called, libtest's
/// own allocations show whether it uses `malloc`.
pub fn inspect_test(heap: &Heap) -> Result<(), Obstacle> {
    match heap.ledger.header().handshake.harness_allocations.load(Acquire).checked_sub(1) {
        Some(seen) if seen < FEWEST_IN_HARNESS => Err(bypass(&heap.ledger.program())),
        _ => Ok(()),
    }
}

/// Checks processes after their end. It remembers what each program's file says.
#[derive(Default)]
pub struct Inspector {
    may_have_own_allocator: FxHashMap<PathBuf, bool>,
}

impl Inspector {
    pub fn inspect(&mut self, heap: &mut Heap, symbols: &Symbols) -> Result<(), Obstacle> {
        let program = heap.ledger.program();
        let has_own_malloc = heap.ledger.header().own_malloc.load(Relaxed) != 0;
        let known = self.may_have_own_allocator.entry(program.clone());
        if !has_own_malloc && !*known.or_insert_with(|| may_have_own_allocator(&program)) {
            return Ok(());
        }
        // A `malloc` of its own that passes calls on is a wrapper.
        let mut unnamed = 0;
        for site in heap.allocated()?.into_keys() {
            let calls = heap.calls(site);
            if calls[0].module.as_ref().is_some_and(|module| module.path == program) {
                unnamed += usize::from(symbols.function(&calls[0]).is_none());
                if has_own_malloc
                    || unnamed > MOST_BOOKKEEPING_SITES
                    || is_from_global_allocator(&calls, symbols)
                {
                    return Ok(());
                }
            }
        }
        // A forked child need not have allocated at all.
        if heap.ledger.is_fork() { Ok(()) } else { Err(bypass(&program)) }
    }
}

/// Whether it is a Rust program with a `#[global_allocator]`, as far as its file tells.
fn may_have_own_allocator(program: &Path) -> bool {
    let Some(elf) = elf::open(program) else { return false };
    let contains = |text: &str| memchr::memmem::find(elf.data(), text.as_bytes()).is_some();
    let functions = Functions::of([&elf]);
    let defines = |name: &str| functions.names().any(|symbol| symbol.contains(name));
    if defines("lang_start") {
        // Optimised code may keep the name of neither the default allocator nor another.
        !defines("__rdl_") && !contains("libstd-")
    } else {
        object::Object::section_by_name(&elf, ".symtab").is_none()
            && contains("/rustc/")
            && known_allocator(elf.data()).is_some()
    }
}

/// Whether Rust code called `malloc`, other than std for its own records.
fn is_from_global_allocator(calls: &[Call], symbols: &Symbols) -> bool {
    let names: Vec<_> = calls.iter().take(8).filter_map(|call| symbols.function(call)).collect();
    let is_bookkeeping = |name: &str| {
        name.contains("std::thread::thread::Thread") || name.starts_with("std::sys::thread_local::")
    };
    names.first().is_some_and(|name| name.contains("::"))
        && !names.iter().any(|name| is_bookkeeping(name))
}

fn known_allocator(file: &[u8]) -> Option<&'static str> {
    KNOWN
        .iter()
        .find(|(text, _)| memchr::memmem::find(file, text.as_bytes()).is_some())
        .map(|&(_, name)| name)
}

fn bypass(program: &Path) -> Obstacle {
    let allocator = std::fs::read(program).ok().and_then(|file| known_allocator(&file));
    Obstacle::new(
        format!(
            "`{}` has a global allocator{} that bypasses malloc, so its blocks cannot be seen",
            module_name(program),
            allocator.map(|name| format!(" ({name})")).unwrap_or_default(),
        ),
        "use the system's allocator for this check: put `#[global_allocator]` behind a feature that is off, or `#[cfg(not(test))]`",
    )
}
