//! Notices a program whose allocations go through no function that the tracer hooks or patches.

#![forbid(unsafe_code)]

use std::path::Path;
use std::sync::atomic::Ordering::Acquire;

use super::allocator_hint::AllocatorHint;
use super::heap::Heap;
use super::origin::module_name;
use super::sites::Call;
use super::symbols::Symbols;
use crate::model::error::MeasureError;
use crate::model::std_internals;

/// The fewest allocations that show that libtest uses `malloc`. It makes about 150 before it starts
/// a test. std makes a few that go straight to the system, whatever the global allocator is.
const FEWEST_IN_HARNESS: u32 = 40;

/// The most sites that those few allocations have. In a stripped program, only their number tells
/// them from the program's own.
const MOST_BOOKKEEPING_SITES: usize = 8;

/// Checks a libtest process after each of its first two iterations. Whatever the allocator is called,
/// libtest's own allocations show whether it uses `malloc`.
pub fn inspect_test(heap: &Heap) -> Result<(), MeasureError> {
    let counts = &heap.ledger.header().handshake.harness_allocations;
    match counts.each_ref().map(|count| count.load(Acquire).checked_sub(1)) {
        [None, _] => Err(MeasureError::UnknownLibtest),
        [Some(first), _] if first < FEWEST_IN_HARNESS => Err(bypass_error(&heap.ledger.program())),
        // An allocator with free lists in front of `malloc` needs it only for blocks that it has
        // never had, while libtest does the same in each iteration.
        [Some(first), Some(second)] if is_recycling(first, second) => {
            Err(MeasureError::RecyclingAllocator { program: module_name(&heap.ledger.program()) })
        }
        _ => Ok(()),
    }
}

fn is_recycling(first: u32, second: u32) -> bool {
    second < FEWEST_IN_HARNESS.max(first / 2)
}

/// Whether so many blocks are live after a libtest process's first iteration that they may be the
/// free lists which [`inspect_test`] notices after its second.
pub fn may_recycle(heap: &mut Heap) -> Result<bool, MeasureError> {
    let mut live = 0;
    heap.each_block(|_| live += 1)?;
    let first = heap.ledger.header().handshake.harness_allocations[0].load(Acquire);
    Ok(is_recycling(first, first.saturating_sub(live)))
}

/// Checks any other process, from its program's file and from the sites that it has allocated at.
pub fn inspect(heap: &mut Heap, symbols: &Symbols) -> Result<(), MeasureError> {
    let program = heap.ledger.program();
    let hint =
        symbols.binary(&program).map_or(AllocatorHint::System, |binary| binary.allocator_hint());
    // A forked child need not have allocated at all.
    if hint == AllocatorHint::System || heap.ledger.is_fork() {
        return Ok(());
    }
    // An allocator that only wraps the system's shows as the caller of `malloc`.
    let mut unnamed_sites = 0;
    for site in heap.allocated()?.into_keys() {
        let calls = heap.calls(site);
        let is_in_program = calls[0].module.as_ref().is_some_and(|module| module.path == program);
        if is_in_program && symbols.function(&calls[0]).is_none() {
            unnamed_sites += 1;
        }
        if hint == AllocatorHint::OwnMalloc
            || unnamed_sites > MOST_BOOKKEEPING_SITES
            || (is_in_program && is_from_global_allocator(&calls, symbols))
        {
            return Ok(());
        }
    }
    Err(bypass_error(&program))
}

/// Whether Rust code called `malloc`, other than std for its own bookkeeping.
fn is_from_global_allocator(calls: &[Call], symbols: &Symbols) -> bool {
    let names: Vec<_> = calls.iter().take(8).filter_map(|call| symbols.function(call)).collect();
    names.first().is_some_and(|name| name.contains("::"))
        && !names.iter().any(|name| std_internals::bypasses_global_allocator(name))
}

fn bypass_error(program: &Path) -> MeasureError {
    MeasureError::BypassesMalloc { program: module_name(program) }
}
