//! Tracks the resources that a call of a declared function acquires or releases.

use core::sync::atomic::Ordering::Relaxed;

use crate::declared::{
    ACQUIRES, ALWAYS_SUCCEEDS, ARGUMENT, BEHIND_ARGUMENT, Declaration, NOWHERE, RELEASES, RESULT,
};
use crate::preload::arch::SavedCall;
use crate::preload::resource_table::{Attribution, ResourceTable};
use crate::preload::{kernel, resources};

/// The bits of a value's location that hold the number of an argument.
const ARGUMENT_NUMBER: u64 = 0xff;

/// The number of generations of children that are released with their parent.
const MOST_GENERATIONS: u32 = 64;

/// How far a call of a declared function has got.
#[derive(Clone, Copy)]
pub enum CallPhase {
    Before,
    After { result: usize },
}

/// Applies one of a function's declarations to a call, if this is the phase for it. `all` are the
/// declarations of all functions.
///
/// # Safety
/// The function must have the arguments that the declaration refers to.
pub unsafe fn track(
    all: &[Declaration],
    declaration: &Declaration,
    call: &SavedCall,
    phase: CallPhase,
) {
    // A release is tracked before the real call, unless it depends on the result.
    let needs_result = declaration.role == ACQUIRES
        || declaration.handle == RESULT
        || declaration.success != ALWAYS_SUCCEEDS;
    let result = match phase {
        CallPhase::Before if !needs_result => 0,
        CallPhase::After { result } if needs_result && is_success(declaration, result) => result,
        _ => return,
    };
    // SAFETY: the caller guarantees the argument that holds the handle, if one does.
    let Some(handle) = (unsafe { value_at(declaration.handle, call, result) }) else { return };
    resources::track(call.caller(), |table, attribution| {
        if declaration.role == ACQUIRES {
            // SAFETY: the caller guarantees the argument that holds the parent, if one does.
            let parent = unsafe { value_at(declaration.parent, call, 0) };
            table.acquire(declaration.kind as u32, handle, parent.unwrap_or(0), attribution);
        } else {
            release(table, all, declaration, handle, attribution);
        }
    });
}

fn is_success(declaration: &Declaration, result: usize) -> bool {
    declaration.success == ALWAYS_SUCCEEDS || declaration.success == u64::from(result as u32)
}

/// Returns the value at a declared location, unless there is none or it is 0.
///
/// # Safety
/// If the location refers to an argument, the function must have that argument.
unsafe fn value_at(location: u64, call: &SavedCall, result: usize) -> Option<u64> {
    // SAFETY: this is called only for a location that refers to an argument, which then exists.
    let argument = || unsafe { call.argument((location & ARGUMENT_NUMBER) as usize) };
    let value = match location & !ARGUMENT_NUMBER {
        ARGUMENT => argument(),
        BEHIND_ARGUMENT => read_handle(argument())?,
        _ if location == RESULT => result,
        _ => return None,
    };
    if value == 0 { None } else { Some(value as u64) }
}

/// Reads the word at `address`, if it is readable. A narrower handle may be the last thing on its
/// page, and then only its first byte is read.
fn read_handle(address: usize) -> Option<usize> {
    kernel::read_word(address).or_else(|| {
        // SAFETY: the kernel has just confirmed the page of this byte.
        kernel::is_readable(address).then(|| unsafe { *(address as *const u8) }.into())
    })
}

/// Releases a handle, its children or both, as the declaration says.
fn release(
    table: &mut ResourceTable,
    all: &[Declaration],
    declaration: &Declaration,
    handle: u64,
    attribution: Attribution,
) {
    let kind = declaration.kind as u32;
    let held = table.get(kind, handle).or_else(|| {
        table.find(kind, |held| is_same_int(declaration, held.handle.load(Relaxed), handle))
    });
    if declaration.role == RELEASES
        && let Some(held) = held
    {
        table.release(held, attribution);
    }
    if all.iter().any(|other| other.kind == declaration.kind && other.parent != NOWHERE) {
        release_children(table, kind, handle, attribution, 0);
    }
}

/// Returns whether two handles may be the same `int`. An `int` in a register comes with any upper
/// half, and one behind a pointer comes with its neighbour.
fn is_same_int(declaration: &Declaration, held: u64, released: u64) -> bool {
    let is_narrow = |handle: u64| handle >> 32 == 0 || (handle as i64) >> 32 == -1;
    let is_behind_pointer = declaration.handle & !ARGUMENT_NUMBER == BEHIND_ARGUMENT;
    held as u32 == released as u32 && (is_behind_pointer || is_narrow(released) || is_narrow(held))
}

/// Releases all descendants of `parent`, which is `generation` levels below the released handle.
fn release_children(
    table: &mut ResourceTable,
    kind: u32,
    parent: u64,
    attribution: Attribution,
    generation: u32,
) {
    if generation >= MOST_GENERATIONS {
        return;
    }
    while let Some(child) = table.find(kind, |held| held.extent.load(Relaxed) == parent) {
        let handle = child.handle.load(Relaxed);
        table.release(child, attribution);
        release_children(table, kind, handle, attribution, generation + 1);
    }
}
