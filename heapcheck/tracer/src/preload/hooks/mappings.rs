//! Hooks for the functions that make and remove mappings.
//!
//! The loader and glibc map libraries and locales through calls of their own, which reach no hook.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use super::pass_through::{HookedCall, pass_through_hooks};
use crate::ledger::resources::{MAPPINGS, ResourceRecord};
use crate::preload::arch::{Caller, page_size};
use crate::preload::process::PROCESS;
use crate::preload::resource_table::{Attribution, ResourceTable};
use crate::preload::{code_ranges, kernel, resources, thread};

const MAP_FAILED: usize = usize::MAX;

pass_through_hooks! {
    on_mmap: mmap, mmap64;
    on_munmap: munmap;
    on_mremap: mremap;
}

/// Tracks a new mapping, whether it is anonymous or of a file.
fn on_mmap(call: HookedCall) -> usize {
    let (length, flags, caller) = (call.argument(1), call.argument(3) as c_int, call.caller());
    let result = call.forward();
    if result != MAP_FAILED {
        if flags & libc::MAP_ANONYMOUS != 0 && is_allocators(caller) {
            mark_as_heap(result, length);
        }
        let span = Span::of_pages(result, length);
        track(caller, |table, attribution| {
            // A fixed mapping within another only puts a part of that one to use.
            if flags & libc::MAP_FIXED == 0 || find_overlapping(table, span).is_none() {
                acquire(table, span, attribution);
            }
        });
    }
    result
}

/// Gives a mapping the flag by which the command knows an allocator's heaps. The advice means next
/// to nothing for memory without a file.
fn mark_as_heap(start: usize, length: usize) {
    if let Some(header) = PROCESS.ledger.header() {
        header.has_marked_heaps.store(1, Relaxed);
        // SAFETY: the advice discards nothing.
        let _ = unsafe { kernel::advise(start, length, libc::MADV_RANDOM) };
    }
}

/// Releases the range that is about to be unmapped.
fn on_munmap(call: HookedCall) -> usize {
    if call.argument(0).is_multiple_of(page_size()) {
        let span = Span::of_pages(call.argument(0), call.argument(1));
        track(call.caller(), |table, attribution| release(table, span, attribution));
    }
    call.forward()
}

/// Moves a tracked mapping, which stays attributed to the code that made it.
fn on_mremap(call: HookedCall) -> usize {
    let old = Span::of_pages(call.argument(0), call.argument(1));
    let (new_length, caller) = (call.argument(2), call.caller());
    let maker = track(caller, |table, attribution| release(table, old, attribution)).flatten();
    let result = call.forward();
    if let Some(maker) = maker {
        let new = if result == MAP_FAILED { old } else { Span::of_pages(result, new_length) };
        track(caller, |table, _| acquire(table, new, maker));
    }
    result
}

/// A range of addresses, without its end.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
}

impl Span {
    /// Returns the span of `length` bytes from `start`, with its end rounded up to a page.
    fn of_pages(start: usize, length: usize) -> Self {
        let end = start.saturating_add(length).saturating_add(page_size() - 1) & !(page_size() - 1);
        Self { start: start as u64, end: end as u64 }
    }

    fn of_record(record: &ResourceRecord) -> Self {
        let start = record.handle.load(Relaxed);
        Self { start, end: start + record.extent.load(Relaxed) }
    }

    fn is_empty(self) -> bool {
        self.start >= self.end
    }

    fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// Returns a held mapping that overlaps `span`.
fn find_overlapping(table: &ResourceTable, span: Span) -> Option<&'static ResourceRecord> {
    table
        .get(MAPPINGS, span.start)
        .or_else(|| table.find(MAPPINGS, |held| Span::of_record(held).overlaps(span)))
}

fn acquire(table: &mut ResourceTable, span: Span, attribution: Attribution) {
    table.acquire(MAPPINGS, span.start, span.end - span.start, attribution);
}

/// Releases all that is held within `span`. What is left of a mapping stays attributed to its
/// maker. Returns the maker of the last mapping that was affected.
fn release(table: &mut ResourceTable, span: Span, attribution: Attribution) -> Option<Attribution> {
    if span.is_empty() {
        return None;
    }
    let mut last_maker = None;
    while let Some(record) = find_overlapping(table, span) {
        let (held, maker) = (Span::of_record(record), Attribution::of(record));
        table.release(record, attribution);
        let below = Span { start: held.start, end: span.start };
        let above = Span { start: span.end, end: held.end };
        for rest in [below, above] {
            if !rest.is_empty() {
                acquire(table, rest, maker);
            }
        }
        last_maker = Some(maker);
        if held.contains(span) {
            break;
        }
    }
    last_maker
}

/// Returns whether a call is from an allocator: the one behind `malloc`, a patched one, or one
/// inside a `Traced`.
fn is_allocators(caller: Caller) -> bool {
    code_ranges::is_in_allocator(caller.return_address()) || thread::is_paused()
}

/// Runs `work` on the table of resources, unless the caller is an allocator, whose mappings are
/// counted as its blocks.
fn track<T>(caller: Caller, work: impl FnOnce(&mut ResourceTable, Attribution) -> T) -> Option<T> {
    if is_allocators(caller) {
        return None;
    }
    resources::track(caller, work)
}
