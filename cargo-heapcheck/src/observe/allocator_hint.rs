//! Tells from a program's file whether it may have an allocator of its own.

#![forbid(unsafe_code)]

use object::{Object, ObjectSymbol};

use super::elf::Elf;
use crate::model::std_internals::{
    DEFAULT_ALLOCATOR_SYMBOL, RUST_MAIN_SYMBOL, STD_LIBRARY_PREFIX, STD_SOURCE_FOLDER,
};

/// For each well-known allocator, a text that its code contains even when stripped, and its name.
const KNOWN_ALLOCATORS: [(&str, &str); 5] = [
    ("<jemalloc>", "jemalloc"),
    ("mimalloc: ", "mimalloc"),
    ("snmalloc", "snmalloc"),
    ("rpmalloc", "rpmalloc"),
    ("tcmalloc", "tcmalloc"),
];

/// What a program's file says about its allocator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AllocatorHint {
    /// Nothing suggests another allocator than the system's.
    System,
    /// It exports `malloc`, which comes before the tracer's.
    OwnMalloc,
    /// It is a Rust program that may have a `#[global_allocator]`.
    GlobalAllocator,
}

impl AllocatorHint {
    pub fn of(elf: &Elf) -> Self {
        let mut exports = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        if exports.any(|symbol| symbol.name() == Ok("malloc")) {
            Self::OwnMalloc
        } else if may_have_global_allocator(elf) {
            Self::GlobalAllocator
        } else {
            Self::System
        }
    }
}

fn may_have_global_allocator(elf: &Elf) -> bool {
    if elf.symbol_table().is_none() {
        return contains(elf.data(), STD_SOURCE_FOLDER) && known_allocator(elf.data()).is_some();
    }
    let has_symbol = |part: &str| {
        elf.symbols().any(|symbol| symbol.name().is_ok_and(|name| name.contains(part)))
    };
    // Optimised code may keep the name of neither the default allocator nor another.
    has_symbol(RUST_MAIN_SYMBOL)
        && !has_symbol(DEFAULT_ALLOCATOR_SYMBOL)
        && !contains(elf.data(), STD_LIBRARY_PREFIX)
}

/// Names the well-known allocator whose code a file contains.
pub fn known_allocator(file: &[u8]) -> Option<&'static str> {
    KNOWN_ALLOCATORS.iter().find(|(text, _)| contains(file, text)).map(|&(_, name)| name)
}

fn contains(file: &[u8], text: &str) -> bool {
    memchr::memmem::find(file, text.as_bytes()).is_some()
}
