//! Notices a program whose allocations do not go through the `malloc` that the tracer hooks.

#![forbid(unsafe_code)]

use std::path::Path;
use std::sync::atomic::Ordering::Acquire;

use object::{Object, ObjectSymbol};

use super::elf::Elf;
use super::heap::Heap;
use super::sites::Call;
use super::symbols::{Symbols, module_name};
use crate::model::error::MeasureError;
use crate::model::std_internals::{self, DEFAULT_ALLOCATOR_SYMBOL, RUST_MAIN_SYMBOL};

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
pub fn inspect_test(heap: &Heap) -> Result<(), MeasureError> {
    match heap.ledger.header().handshake.harness_allocations.load(Acquire).checked_sub(1) {
        Some(seen) if seen < FEWEST_IN_HARNESS => Err(bypass(&heap.ledger.program())),
        _ => Ok(()),
    }
}

/// What a program's file says about its allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suspicion {
    None,
    /// It exports `malloc`, which comes before the tracer's.
    OwnMalloc,
    /// It is a Rust program that may have a `#[global_allocator]`.
    GlobalAllocator,
}

/// Checks any other process.
pub fn inspect(heap: &mut Heap, symbols: &Symbols) -> Result<(), MeasureError> {
    let program = heap.ledger.program();
    let suspicion = symbols
        .binary(&program)
        .map_or(Suspicion::None, |it| *it.allocator.get_or_init(|| suspicion(&it.elf)));
    // A forked child need not have allocated at all.
    if suspicion == Suspicion::None || heap.ledger.is_fork() {
        return Ok(());
    }
    // An allocator that only wraps the system's shows as the caller of `malloc`.
    let mut unnamed = 0;
    for site in heap.allocated()?.into_keys() {
        let calls = heap.calls(site);
        let is_in_program = calls[0].module.as_ref().is_some_and(|module| module.path == program);
        unnamed += usize::from(is_in_program && symbols.function(&calls[0]).is_none());
        if suspicion == Suspicion::OwnMalloc
            || unnamed > MOST_BOOKKEEPING_SITES
            || (is_in_program && is_from_global_allocator(&calls, symbols))
        {
            return Ok(());
        }
    }
    Err(bypass(&program))
}

fn suspicion(elf: &Elf) -> Suspicion {
    if elf.dynamic_symbols().any(|symbol| symbol.name() == Ok("malloc") && !symbol.is_undefined()) {
        return Suspicion::OwnMalloc;
    }
    let contains = |text: &str| memchr::memmem::find(elf.data(), text.as_bytes()).is_some();
    let defines = |name: &str| {
        elf.symbols().any(|symbol| symbol.name().is_ok_and(|symbol| symbol.contains(name)))
    };
    let is_suspect = match elf.symbol_table() {
        // Optimised code may keep the name of neither the default allocator nor another.
        Some(_) => {
            defines(RUST_MAIN_SYMBOL) && !defines(DEFAULT_ALLOCATOR_SYMBOL) && !contains("libstd-")
        }
        None => contains("/rustc/") && known_allocator(elf.data()).is_some(),
    };
    if is_suspect { Suspicion::GlobalAllocator } else { Suspicion::None }
}

/// Whether Rust code called `malloc`, other than std for its own records.
fn is_from_global_allocator(calls: &[Call], symbols: &Symbols) -> bool {
    let names: Vec<_> = calls.iter().take(8).filter_map(|call| symbols.function(call)).collect();
    names.first().is_some_and(|name| name.contains("::"))
        && !names.iter().any(|name| std_internals::bypasses_global_allocator(name))
}

fn known_allocator(file: &[u8]) -> Option<&'static str> {
    KNOWN
        .iter()
        .find(|(text, _)| memchr::memmem::find(file, text.as_bytes()).is_some())
        .map(|&(_, name)| name)
}

fn bypass(program: &Path) -> MeasureError {
    let allocator = std::fs::read(program).ok().and_then(|file| known_allocator(&file));
    MeasureError::BypassesMalloc { program: module_name(program), allocator }
}
