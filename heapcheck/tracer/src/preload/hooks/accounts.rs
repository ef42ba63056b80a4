//! Enters allocations and releases in the ledger.
//!
//! A release is entered before the real call and an allocation after it, so a slot is written
//! only by the thread that owns its address.

use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::ledger::EventKind;
use crate::ledger::slot::Block;
use crate::preload::arch::Caller;
use crate::preload::blocks::BlockTable;
use crate::preload::process::{EVENTS, FILL, OBSERVED, PROCESS, RECORDED};
use crate::preload::{events, thread};

/// As a pointer it is no address, and as a number it is an unlikely one.
const PATTERN: u8 = 0xa5;
const MOST_FILLED: usize = 256 << 10;

/// Enters a block, or nothing if it is null, and returns it. Its first `written` bytes have values.
#[inline(never)]
pub extern "C" fn allocated(
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
) -> *mut c_void {
    if enter(&PROCESS.blocks, block, size, written, caller) {
        tell_observer(size, true);
    }
    block
}

/// Tells whether it was entered, and there is more to do than usual.
#[inline(always)]
pub fn enter(
    table: &BlockTable,
    block: *mut c_void,
    size: usize,
    written: usize,
    caller: Caller,
) -> bool {
    let entered = thread::enter(
        #[inline(always)]
        |state| {
            if block.is_null() {
                return false;
            }
            let Some(site) = state.sites.count(&mut state.stack, caller, size) else {
                return false;
            };
            table.insert(block as usize, site, size);
            let has_extras = PROCESS.extras.load(Relaxed) != 0;
            if has_extras {
                extras(block, size, written, site);
            }
            has_extras
        },
    );
    entered == Some(true)
}

pub type Observer = extern "C" fn(size: usize, is_acquired: bool);

static OBSERVER: AtomicUsize = AtomicUsize::new(0);

/// For the rest of this iteration.
pub extern "C" fn observe(observer: Observer) {
    OBSERVER.store(observer as usize, Relaxed);
    PROCESS.extras.fetch_or(OBSERVED, Release);
}

#[cold]
#[inline(never)]
fn tell_observer(size: usize, is_acquired: bool) {
    if PROCESS.extras.load(Acquire) & OBSERVED != 0 {
        // SAFETY: `observe` has stored such a function.
        let observer = unsafe { core::mem::transmute::<usize, Observer>(OBSERVER.load(Relaxed)) };
        observer(size, is_acquired);
    }
}

#[cold]
#[inline(never)]
fn extras(block: *mut c_void, size: usize, written: usize, site: u32) {
    let extras = PROCESS.extras.load(Relaxed);
    if extras & FILL != 0 && written < size {
        // SAFETY: the range is within the new block, and the program has not been promised its contents.
        unsafe {
            block.cast::<u8>().add(written).write_bytes(PATTERN, MOST_FILLED.min(size - written))
        };
    }
    if extras & (EVENTS | RECORDED) != 0 {
        events::write(EventKind::Acquired, block as usize, site, size as u64);
    }
}

/// Removes a block. One that is not in the ledger, such as an inherited one, changes nothing.
#[inline(always)]
pub fn releasing(block: *mut c_void) {
    if PROCESS.extras.load(Relaxed) & (EVENTS | RECORDED | OBSERVED) != 0 {
        take(block, EventKind::Released);
    } else if let Some(slots) = PROCESS.blocks.find(block as usize) {
        slots[0].store(0, Release);
    }
}

/// Removes a block, and gives its entry.
#[inline(never)]
pub fn take(block: *mut c_void, kind: EventKind) -> Option<Block> {
    let entry = take_from(&PROCESS.blocks, block, kind)?;
    if PROCESS.extras.load(Relaxed) & OBSERVED != 0 {
        tell_observer(entry.size as usize, false);
    }
    Some(entry)
}

#[inline(always)]
pub fn take_from(table: &BlockTable, block: *mut c_void, kind: EventKind) -> Option<Block> {
    let slots = table.find(block as usize)?;
    let entry = Block::load(slots)?;
    slots[0].store(0, Release);
    write_event(kind, block, entry);
    Some(entry)
}

/// Undoes [`take`].
#[cold]
pub fn put_back(block: *mut c_void, entry: Block) {
    put_into(&PROCESS.blocks, block, entry);
    tell_observer(entry.size as usize, true);
}

pub fn put_into(table: &BlockTable, block: *mut c_void, entry: Block) {
    table.insert(block as usize, entry.site, entry.size as usize);
    write_event(EventKind::Acquired, block, entry);
}

#[inline(always)]
fn write_event(kind: EventKind, block: *mut c_void, entry: Block) {
    if PROCESS.extras.load(Relaxed) & (EVENTS | RECORDED) != 0 {
        events::write(kind, block as usize, entry.site, entry.size);
    }
}
