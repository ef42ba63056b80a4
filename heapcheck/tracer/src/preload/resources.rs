//! Gives hooks access to the table of resources.

use core::sync::atomic::Ordering::Relaxed;

use super::arch::Caller;
use super::events;
use super::kernel::BlockedSignals;
use super::process::PROCESS;
use super::resource_table::{Attribution, ResourceTable};
use super::thread::{self, ThreadState};

/// Returns whether the command wants resources and owners.
pub fn are_tracked() -> bool {
    PROCESS.tracks_resources.load(Relaxed)
}

/// Runs `work` on the table, even if resources are not tracked.
///
/// It does nothing in a signal handler that has interrupted the tracer, so a thread cannot wait for
/// its own lock. Signals are blocked meanwhile, because a handler that jumps out of `close` would
/// leave the lock held.
pub fn with_table<T>(work: impl FnOnce(&mut ResourceTable, &mut ThreadState) -> T) -> Option<T> {
    if PROCESS.ledger.header().is_none() || !PROCESS.ledger.has_room() {
        return None;
    }
    let _blocked = BlockedSignals::new();
    thread::with_state(|state| {
        let work = |table: &mut ResourceTable| work(table, state);
        // SAFETY: this is the process's only ledger, and it has just been found to have room.
        unsafe { PROCESS.resources.lock(&PROCESS.ledger, events::write_resource, work) }
    })?
}

/// Runs `work` on the table with the caller's stack and labels, if resources are tracked.
pub fn track<T>(
    caller: Caller,
    work: impl FnOnce(&mut ResourceTable, Attribution) -> T,
) -> Option<T> {
    if !are_tracked() {
        return None;
    }
    with_table(|table, state| {
        state.stack.capture(caller);
        let node = state.sites.add_nodes(&state.stack).unwrap_or(0);
        work(table, Attribution { node, labels: state.sites.labels() })
    })
}

/// Does as [`track`] for descriptors and children. A `vfork` child has its own of those although it
/// shares this table with its parent, so what it does with them is left out.
pub fn track_unshared(caller: Caller, work: impl FnOnce(&mut ResourceTable, Attribution)) {
    if are_tracked() && !PROCESS.is_borrowed() {
        track(caller, work);
    }
}
