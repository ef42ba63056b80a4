//! Tells from a program's file whether it may have an allocator of its own.

#![forbid(unsafe_code)]

use object::{Object, ObjectSection, ObjectSymbol};

use super::elf::{self, Elf};
use crate::model::allocators::{Allocator, MARKERS};
use crate::model::std_internals::{
    DEFAULT_ALLOCATOR_SYMBOL, RUST_MAIN_SYMBOL, STD_LIBRARY_PREFIX, STD_SOURCE_FOLDER,
};

/// A program that has the library's `Traced` looks for this function of the tracer.
const TRACED_MARKER: &str = "heapcheck_interface";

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
        if exports_malloc(elf) {
            Self::OwnMalloc
        } else if may_have_global_allocator(elf) {
            Self::GlobalAllocator
        } else {
            Self::System
        }
    }
}

pub fn exports_malloc(elf: &Elf) -> bool {
    elf.dynamic_symbols().any(|symbol| !symbol.is_undefined() && symbol.name() == Ok("malloc"))
}

/// Returns the allocator that serves a stripped module's blocks where no hook can see them. A C
/// program may have mimalloc and not use it, as Python does.
pub fn hidden_allocator(elf: &Elf) -> Option<Allocator> {
    let texts = constants(elf);
    let allocator = known_allocator(texts)?;
    let is_used = if exports_malloc(elf) {
        elf::is_program(elf)
    } else {
        allocator == Allocator::Jemalloc || contains(texts, STD_SOURCE_FOLDER)
    };
    (is_used && !contains(texts, TRACED_MARKER)).then_some(allocator)
}

/// Returns the well-known allocator that a module has built in.
pub fn built_in_allocator(elf: &Elf) -> Option<Allocator> {
    known_allocator(constants(elf))
}

fn constants(elf: &Elf) -> &'static [u8] {
    elf.section_by_name(".rodata").and_then(|section| section.data().ok()).unwrap_or_default()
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

/// Returns the well-known allocator whose code some bytes of a file belong to.
fn known_allocator(file: &[u8]) -> Option<Allocator> {
    MARKERS.iter().find(|(text, _)| contains(file, text)).map(|&(_, allocator)| allocator)
}

fn contains(file: &[u8], text: &str) -> bool {
    memchr::memmem::find(file, text.as_bytes()).is_some()
}
