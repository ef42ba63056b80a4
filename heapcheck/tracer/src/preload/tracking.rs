//! Tracks allocations and releases in the ledger's block tables.
//!
//! A release is tracked before the real call and an allocation after it, so a slot is written
//! only by the thread that owns its address.

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::arch::Caller;
use super::blocks::{self, BlockTable};
use super::interface::Observer;
use super::mapping_list::IS_ATTACHED;
use super::process::{CALL_OBSERVER, FILL_BLOCKS, JUDGE_EVENTS, PROCESS, RECORDER_EVENTS};
use super::{events, thread};
use crate::ledger::slot::Block;
use crate::ledger::{EventKind, Site, TraceFailure};

/// The byte that new blocks are filled with. A word of these is no address, and an unlikely number.
const FILL_PATTERN: u8 = 0xa5;

/// The number of bytes that are filled in one block, at most.
const MOST_FILLED: usize = 256 << 10;

/// Tracks a new block from `malloc`, unless it is null, and returns it.
///
/// # Safety
/// As for [`allocated_in`].
#[inline(never)]
pub unsafe extern "C" fn allocated(
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
) -> *mut c_void {
    // SAFETY: the caller guarantees the block.
    if unsafe { allocated_in(&PROCESS.blocks, block, size, written, caller) } {
        call_observer(size, true);
    }
    block
}

/// Does as [`allocated`] for a block of a patched allocator.
///
/// A block that is still in the table shows a release that no patch has seen. The look at its slot
/// often misses the cache, so once a site has shown none for long, only some of its blocks get one.
///
/// # Safety
/// As for [`allocated_in`].
#[inline(always)]
pub unsafe fn allocated_by_patched(
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
) -> *mut c_void {
    const ALL_UNTIL: u64 = 256;
    const THEN_EVERY: u64 = 64;
    let table = PROCESS.table_for(block as usize);
    let check = |site: &Site| {
        let count = site.allocations.load(Relaxed);
        if (count < ALL_UNTIL || count.is_multiple_of(THEN_EVERY)) && table.has(block as usize) {
            note_unseen_release();
        }
    };
    // SAFETY: the caller guarantees the block.
    if unsafe { check_and_track(table, block, size, written, caller, check) } {
        call_observer(size, true);
    }
    block
}

/// A thread that was inside the allocator when that was patched may have left a block half counted.
#[cold]
fn note_unseen_release() {
    const MOST_WHILE_ATTACHING: u32 = 64;
    if !IS_ATTACHED.load(Relaxed)
        || PROCESS.unseen_releases.fetch_add(1, Relaxed) >= MOST_WHILE_ATTACHING
    {
        PROCESS.ledger.fail::<()>(TraceFailure::UnseenRelease);
    }
}

/// Tracks a new block in `table`, unless it is null. Returns whether the block was tracked while
/// any of the process's flags was set.
///
/// # Safety
/// The block must be null or have `size` bytes, of which all but the first `written` may be
/// overwritten.
#[inline(always)]
pub unsafe fn allocated_in(
    table: &BlockTable,
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
) -> bool {
    // SAFETY: the caller guarantees the block.
    unsafe { check_and_track(table, block, size, written, caller, |_| ()) }
}

/// Does as [`allocated_in`], and calls `check` with the block's site just before it writes the slot.
///
/// # Safety
/// As for [`allocated_in`].
#[inline(always)]
unsafe fn check_and_track(
    table: &BlockTable,
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
    check: impl FnOnce(&Site),
) -> bool {
    let has_flags = thread::with_state_for_block(
        block as usize,
        caller,
        #[inline(always)]
        |state| {
            if block.is_null() {
                return false;
            }
            let Some(site) = state.sites.count(&mut state.stack, caller, size) else {
                return false;
            };
            check(site);
            let site = site.id.load(Relaxed);
            table.insert(&PROCESS.ledger, block as usize, site, size);
            let has_flags = PROCESS.flags.load(Relaxed) != 0;
            if has_flags {
                // SAFETY: the block is not null, and the caller guarantees the rest.
                unsafe { fill_and_write_event(block, size, written, site) };
            }
            has_flags
        },
    );
    has_flags == Some(true)
}

/// Tracks a new block from an `operator new` that divides memory up by itself. Such blocks may lie
/// within one from `malloc`, and closer together than those do.
///
/// # Safety
/// The block must have `size` bytes without values.
#[inline(never)]
pub unsafe fn allocated_in_pool(block: *mut c_void, size: usize, caller: Caller) {
    if !(block as usize).is_multiple_of(blocks::USUAL_SPACING) {
        PROCESS.ledger.fail::<()>(TraceFailure::Spacing);
    }
    // SAFETY: the caller guarantees the block.
    if unsafe { allocated_in(&PROCESS.wrapped_blocks, block, size, 0, caller) } {
        call_observer(size, true);
    }
}

/// The library's [`Observer`], or 0.
static OBSERVER: AtomicUsize = AtomicUsize::new(0);

/// Installs the library's observer for the rest of this iteration.
pub extern "C" fn observe(observer: Observer) {
    OBSERVER.store(observer as usize, Relaxed);
    PROCESS.flags.fetch_or(CALL_OBSERVER, Release);
}

#[cold]
#[inline(never)]
pub fn call_observer(size: usize, is_acquired: bool) {
    if PROCESS.flags.load(Acquire) & CALL_OBSERVER != 0 {
        // SAFETY: only `observe` sets the flag, after it has stored an `Observer`.
        let observer = unsafe { core::mem::transmute::<usize, Observer>(OBSERVER.load(Relaxed)) };
        observer(size, is_acquired);
    }
}

/// Does the optional work for a new block, as far as the process's flags ask for it.
///
/// # Safety
/// The block must have `size` bytes, of which all but the first `written` may be overwritten.
#[cold]
#[inline(never)]
unsafe fn fill_and_write_event(block: *mut c_void, size: usize, written: usize, site: u32) {
    let flags = PROCESS.flags.load(Relaxed);
    if flags & FILL_BLOCKS != 0 && written < size {
        // SAFETY: the range lies between `written` and `size`, which the caller allows to be
        // overwritten.
        unsafe {
            block
                .cast::<u8>()
                .add(written)
                .write_bytes(FILL_PATTERN, MOST_FILLED.min(size - written))
        };
    }
    if flags & (JUDGE_EVENTS | RECORDER_EVENTS) != 0 {
        events::write(EventKind::Acquired, block as usize, site, size as u64);
        events::hold_if_asked(0);
    }
}

/// Removes a block that is about to be freed. One that is not in `table`, such as an inherited
/// one, changes nothing.
#[inline(always)]
pub fn releasing(table: &BlockTable, block: *mut c_void) {
    if is_observed() {
        remove(table, block, EventKind::Released);
    } else {
        table.clear(block as usize);
    }
}

/// Returns whether a ring or the library must be told of each release.
#[inline(always)]
pub fn is_observed() -> bool {
    PROCESS.flags.load(Relaxed) & (JUDGE_EVENTS | RECORDER_EVENTS | CALL_OBSERVER) != 0
}

/// Does as [`remove_from`], and tells the library's observer.
#[inline(never)]
pub fn remove(table: &BlockTable, block: *mut c_void, kind: EventKind) -> Option<Block> {
    let entry = remove_from(table, block, kind)?;
    if PROCESS.flags.load(Relaxed) & CALL_OBSERVER != 0 {
        call_observer(entry.size as usize, false);
    }
    Some(entry)
}

/// Removes a block from `table`, and returns its entry.
#[inline(always)]
pub fn remove_from(table: &BlockTable, block: *mut c_void, kind: EventKind) -> Option<Block> {
    let slots = table.find(block as usize)?;
    let entry = Block::load(slots)?;
    events::hold_if_asked(entry.size);
    slots[0].store(0, Release);
    write_event(kind, block, entry);
    Some(entry)
}

/// Undoes [`remove`], after a reallocation has failed.
#[cold]
pub fn restore(table: &BlockTable, block: *mut c_void, entry: Block) {
    restore_in(table, block, entry);
    call_observer(entry.size as usize, true);
}

/// Undoes [`remove_from`].
pub fn restore_in(table: &BlockTable, block: *mut c_void, entry: Block) {
    table.insert(&PROCESS.ledger, block as usize, entry.site, entry.size as usize);
    write_event(EventKind::Acquired, block, entry);
}

#[inline(always)]
fn write_event(kind: EventKind, block: *mut c_void, entry: Block) {
    if PROCESS.flags.load(Relaxed) & (JUDGE_EVENTS | RECORDER_EVENTS) != 0 {
        events::write(kind, block as usize, entry.site, entry.size);
    }
}
