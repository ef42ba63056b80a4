//! Implements the [`OwnersInterface`], by which a program names its resources and their owners.

use core::sync::atomic::Ordering::Relaxed;

use super::library::{accept_version, string_argument};
use crate::ledger::Label;
use crate::ledger::resources::{NAMED, ResourceEvent};
use crate::preload::arch::Caller;
use crate::preload::interface::OwnersInterface;
use crate::preload::process::PROCESS;
use crate::preload::resource_table::Labels;
use crate::preload::{resources, thread};

static INTERFACE: OwnersInterface = OwnersInterface {
    acquired: heapcheck_named_acquired,
    released: heapcheck_named_released,
    owner_comes,
    owner_goes,
    enter,
    restore,
};

/// Returns the interface, or null if the tracer does not serve `version`.
#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn heapcheck_owners_interface(version: u32) -> Option<&'static OwnersInterface> {
    if accept_version(version) { Some(&INTERFACE) } else { None }
}

entry_point!(heapcheck_named_acquired(*const u8, usize, u64) => acquired);

unsafe extern "C" fn acquired(kind: *const u8, length: usize, handle: u64, caller: Caller) {
    // SAFETY: the program passes the pointer and the length of the kind's name.
    let name = unsafe { string_argument(kind, length) };
    resources::track(caller, |table, attribution| {
        let kind = NAMED | table.intern_label(name);
        table.acquire(kind, handle, 0, attribution);
    });
}

entry_point!(heapcheck_named_released(*const u8, usize, u64) => released);

unsafe extern "C" fn released(kind: *const u8, length: usize, handle: u64, caller: Caller) {
    // SAFETY: the program passes the pointer and the length of the kind's name.
    let name = unsafe { string_argument(kind, length) };
    resources::track(caller, |table, attribution| {
        let kind = NAMED | table.intern_label(name);
        table.release_handle(kind, handle, attribution);
    });
}

unsafe extern "C" fn owner_comes(name: *const u8, length: usize) -> u32 {
    if !resources::are_tracked() {
        return 0;
    }
    // SAFETY: the program passes the pointer and the length of the owner's name.
    let name = unsafe { string_argument(name, length) };
    let owner = resources::with_table(|table, _| {
        let owner = table.new_label(name)?;
        table.log_owner(ResourceEvent::OwnerComes, owner);
        Some(owner)
    });
    owner.flatten().unwrap_or(0)
}

extern "C" fn owner_goes(owner: u32) {
    // A forked child has its parent's owners, whose ids mean nothing in its own ledger.
    if let Some(label) = PROCESS.ledger.record::<Label>(owner) {
        label.is_gone.store(1, Relaxed);
        resources::with_table(|table, _| table.log_owner(ResourceEvent::OwnerGoes, owner));
    }
}

unsafe extern "C" fn enter(owner: u32, operation: *const u8, length: usize) -> u64 {
    if !resources::are_tracked() {
        return 0;
    }
    // SAFETY: the program passes the pointer and the length of the operation's name.
    let name = unsafe { string_argument(operation, length) };
    let previous = resources::with_table(|table, state| {
        state.sites.set_labels(Labels { owner, operation: table.intern_label(name) })
    });
    previous.unwrap_or_default().to_bits()
}

extern "C" fn restore(labels: u64) {
    thread::with_state(|state| state.sites.set_labels(Labels::from_bits(labels)));
}
