//! Knows where the loader's code and the allocator's lie, so that hooks can recognise their calls.

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::loader::{self, LoadedObject};
use super::next;

/// A range of addresses, which is empty until it is set.
struct CodeRange {
    start: AtomicUsize,
    length: AtomicUsize,
}

impl CodeRange {
    const fn empty() -> Self {
        Self { start: AtomicUsize::new(0), length: AtomicUsize::new(0) }
    }

    fn set(&self, range: Range<usize>) {
        self.start.store(range.start, Relaxed);
        self.length.store(range.len(), Relaxed);
    }

    fn is_empty(&self) -> bool {
        self.length.load(Relaxed) == 0
    }

    #[inline(always)]
    fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start.load(Relaxed)) < self.length.load(Relaxed)
    }
}

static LOADER: CodeRange = CodeRange::empty();
static LIBC: CodeRange = CodeRange::empty();
static TRACER: CodeRange = CodeRange::empty();

/// Whether the executable exports a `malloc` of its own, which comes before the tracer's.
static HAS_OWN_MALLOC: AtomicBool = AtomicBool::new(false);

/// The library that defines the real `malloc`. The range stays empty if that is glibc.
static ALLOCATOR: CodeRange = CodeRange::empty();

/// The implementation of the real `malloc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocator {
    Glibc,
    Other,
}

/// Finds the allocator and the loader. A forked child inherits both ranges, so it does not need the
/// loader's lock.
pub fn detect_allocator() -> Allocator {
    if LOADER.is_empty() {
        let libc = range_of_module_with(c"gnu_get_libc_version").unwrap_or_default();
        LIBC.set(libc.clone());
        if let Some(allocator) = range_of_module_with(c"malloc")
            && allocator != libc
        {
            ALLOCATOR.set(allocator);
        }
        if let Some(tracer) = loader::tracer() {
            TRACER.set(tracer.range());
        }
        if let Some(program) = loader::program() {
            // SAFETY: a `link_map` is a handle. The tracer's own scope would have its own hook first.
            let first = unsafe { next::symbol_in(program.link_map_address() as _, c"malloc") };
            HAS_OWN_MALLOC.store(loader::is_definition_in_program(first), Relaxed);
        }
        if let Some(loader) = range_of_module_with(c"__tls_get_addr") {
            LOADER.set(loader);
        }
    }
    if ALLOCATOR.is_empty() && !HAS_OWN_MALLOC.load(Relaxed) {
        Allocator::Glibc
    } else {
        Allocator::Other
    }
}

/// Returns the addresses of the module that has the next definition of `symbol`.
fn range_of_module_with(symbol: &CStr) -> Option<Range<usize>> {
    LoadedObject::at(next::symbol(symbol)).map(|object| object.range())
}

/// Returns whether `address` lies within the dynamic loader.
#[inline(always)]
pub fn is_in_loader(address: usize) -> bool {
    LOADER.contains(address)
}

pub fn is_in_libc(address: usize) -> bool {
    LIBC.contains(address)
}

/// Returns whether `address` lies within the tracer.
#[inline(always)]
pub fn is_in_tracer(address: usize) -> bool {
    TRACER.contains(address)
}

/// Returns whether `address` lies within the library that has the real `malloc`, unless that is glibc.
#[inline(always)]
pub fn is_in_allocator(address: usize) -> bool {
    ALLOCATOR.contains(address)
}
