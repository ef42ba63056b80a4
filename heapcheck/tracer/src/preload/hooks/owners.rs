//! The C interface by which a program names its resources and their owners. The `heapcheck` library
//! and `heapcheck.h` declare it for themselves, so the layout of a version never changes.

use core::sync::atomic::Ordering::Relaxed;

use crate::ledger::Label;
use crate::ledger::resources::{NAMED, ResourceEvent};
use crate::preload::arch::Caller;
use crate::preload::holdings::{self, Origin};
use crate::preload::process::PROCESS;
use crate::preload::thread;

#[repr(C)]
struct Version1 {
    acquired: unsafe extern "C" fn(),
    released: unsafe extern "C" fn(),
    owner_comes: unsafe extern "C" fn(*const u8, usize) -> u32,
    owner_goes: extern "C" fn(u32),
    enter: unsafe extern "C" fn(u32, *const u8, usize) -> u64,
    restore: extern "C" fn(u64),
}

static VERSION_1: Version1 = Version1 {
    acquired: heapcheck_named_acquired,
    released: heapcheck_named_released,
    owner_comes,
    owner_goes,
    enter,
    restore,
};

#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn heapcheck_owners_interface(version: u32) -> Option<&'static Version1> {
    super::library::serves(version).then_some(&VERSION_1)
}

/// # Safety
/// They must be those of a string, or the length 0.
unsafe fn text<'a>(start: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    if length == 0 { &[] } else { unsafe { core::slice::from_raw_parts(start, length) } }
}

entry_point!(heapcheck_named_acquired, 3, acquired);
entry_point!(heapcheck_named_released, 3, released);

unsafe extern "C" fn acquired(kind: *const u8, length: usize, handle: u64, caller: Caller) {
    holdings::enter(caller, |book, origin| {
        // SAFETY: the program passes a string.
        let kind = NAMED | book.name(unsafe { text(kind, length) });
        book.acquire(kind, handle, 0, origin);
    });
}

unsafe extern "C" fn released(kind: *const u8, length: usize, handle: u64, caller: Caller) {
    holdings::enter(caller, |book, origin| {
        // SAFETY: the program passes a string.
        let kind = NAMED | book.name(unsafe { text(kind, length) });
        book.release_handle(kind, handle, origin);
    });
}

/// Gives 0 where nobody would look at it.
unsafe extern "C" fn owner_comes(name: *const u8, length: usize) -> u32 {
    let add = |book: &mut holdings::Book, _: &mut _| {
        // SAFETY: the program passes a string.
        let (owner, _) = book.new_label(unsafe { text(name, length) })?;
        holdings::log(ResourceEvent::OwnerComes, 0, [0; 3], Origin { owner, ..Origin::default() });
        Some(owner)
    };
    PROCESS
        .has_resources
        .load(Relaxed)
        .then(|| holdings::with_book(add))
        .flatten()
        .flatten()
        .unwrap_or(0)
}

extern "C" fn owner_goes(owner: u32) {
    // A fork has its parent's owners, whose ids mean nothing in its own ledger.
    if let Some(label) = PROCESS.pages.record::<Label>(owner) {
        label.is_gone.store(1, Relaxed);
        holdings::with_book(|_, _| {
            holdings::log(
                ResourceEvent::OwnerGoes,
                0,
                [0; 3],
                Origin { owner, ..Origin::default() },
            )
        });
    }
}

/// Gives what [`restore`] takes.
unsafe extern "C" fn enter(owner: u32, operation: *const u8, length: usize) -> u64 {
    let change = |book: &mut holdings::Book, state: &mut thread::State| {
        // SAFETY: the program passes a string.
        let operation = book.name(unsafe { text(operation, length) });
        state.sites.set_labels(u64::from(owner) << 32 | u64::from(operation))
    };
    PROCESS.has_resources.load(Relaxed).then(|| holdings::with_book(change)).flatten().unwrap_or(0)
}

extern "C" fn restore(labels: u64) {
    thread::enter(|state| state.sites.set_labels(labels));
}
