//! Implements the [`Interface`] that the `heapcheck` library calls.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::repeat;
use crate::ledger::slot::Block;
use crate::ledger::{EventKind, Reply, Stage};
use crate::preload::arch::{self, Caller, Mover};
use crate::preload::interface::{Interface, Limits, NOT_DRIVEN, STOP, VERSION};
use crate::preload::process::{self, PROCESS, RECORDER_EVENTS};
use crate::preload::{events, resources, thread, tracking};
use crate::protocol::LIBRARY_VERSION;

// The command names this version in its messages, and its replies reach the library as they are.
const _: () = assert!(LIBRARY_VERSION == VERSION && Reply::Stop as u32 == STOP);

static INTERFACE: Interface = Interface {
    acquired: heapcheck_acquired,
    releasing,
    restored,
    pause: thread::pause,
    resume: thread::resume,
    observe: tracking::observe,
    begin,
    iterated,
    abandon,
    moving,
    snapshot,
};

/// Whether a section is running, on any thread.
static IS_IN_SECTION: AtomicBool = AtomicBool::new(false);

/// The number of iterations that the running section has begun.
static ITERATIONS: AtomicU32 = AtomicU32::new(0);

/// Returns the interface, or null if the tracer does not serve `version`.
#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn heapcheck_interface(version: u32) -> Option<&'static Interface> {
    if accept_version(version) { Some(&INTERFACE) } else { None }
}

/// Returns whether the tracer serves `version`. If it does not, the ledger says so to the command.
pub fn accept_version(version: u32) -> bool {
    thread::set_up();
    if version == VERSION {
        return true;
    }
    if let Some(header) = PROCESS.ledger.header() {
        header.foreign_library.store(u64::from(version) + 1, Release);
    }
    false
}

/// Returns the bytes of a string that was passed as a pointer and a length.
///
/// # Safety
/// Unless `length` is 0, `start` must point to that many bytes, which outlive the result.
pub unsafe fn string_argument<'a>(start: *const u8, length: usize) -> &'a [u8] {
    if length == 0 {
        return &[];
    }
    // SAFETY: the length is not 0, so the caller guarantees the bytes.
    unsafe { core::slice::from_raw_parts(start, length) }
}

entry_point!(heapcheck_acquired(*mut u8, usize, usize) => acquired);

unsafe extern "C" fn acquired(block: *mut u8, size: usize, written: usize, caller: Caller) {
    // SAFETY: the library passes a block of `size` bytes, of which only `written` have values.
    unsafe { tracking::allocated_in(&PROCESS.wrapped_blocks, block.cast(), size, written, caller) };
    end_move();
}

extern "C" fn releasing(block: *mut u8) {
    tracking::remove_from(&PROCESS.wrapped_blocks, block.cast(), EventKind::Released);
}

/// Begins a reallocation, which lasts until [`acquired`] or [`restored`]. Meanwhile the ledger has
/// the block at neither address, so the command does not scan.
extern "C" fn moving(block: *mut u8) -> u32 {
    arch::set_moving(Mover::Wrapped, true);
    thread::set_up();
    let entry = tracking::remove_from(&PROCESS.wrapped_blocks, block.cast(), EventKind::Moving);
    entry.map_or(0, |entry| entry.site)
}

extern "C" fn restored(block: *mut u8, size: usize, site: u32) {
    if site != 0 {
        let entry = Block { site, upper_half: false, size: size as u64 };
        tracking::restore_in(&PROCESS.wrapped_blocks, block.cast(), entry);
    }
    end_move();
}

/// Ends this thread's reallocation, if it has begun one. A `Traced` that runs inside another finds
/// the thread paused, and leaves that to the outer one.
fn end_move() {
    if !thread::is_paused() {
        arch::set_moving(Mover::Wrapped, false);
    }
}

unsafe extern "C" fn snapshot(name: *const u8, length: usize) {
    if PROCESS.flags.load(Relaxed) & RECORDER_EVENTS != 0 {
        // SAFETY: the library passes the pointer and the length of the snapshot's name.
        let name = unsafe { string_argument(name, length) };
        let id = resources::with_table(|table, _| table.intern_label(name));
        events::sync_with_recorder(EventKind::Snapshot, id.unwrap_or(0) as usize);
    }
}

unsafe extern "C" fn begin(file: *const u8, length: usize, line: u32, limits: &Limits) -> u32 {
    let Some(header) = process::driven_header() else { return NOT_DRIVEN };
    if IS_IN_SECTION.swap(true, Acquire) {
        header.section.overlaps.fetch_add(1, Relaxed);
        return NOT_DRIVEN;
    }
    // SAFETY: the library passes the pointer and the length of the file's path.
    header.section.file.set(unsafe { string_argument(file, length) });
    header.section.line.store(line, Relaxed);
    let limits = [limits.live, limits.peak, limits.allocated, limits.allocations, limits.growth];
    for (cell, limit) in header.section.limits.iter().zip(limits) {
        cell.store(limit, Relaxed);
    }
    ITERATIONS.store(0, Relaxed);
    report_stage(Stage::SectionBegins)
}

extern "C" fn iterated() -> u32 {
    report_stage(Stage::SectionIterated)
}

extern "C" fn abandon() {
    report_stage(Stage::SectionAbandoned);
}

/// Tells the command how far the section is, and returns its reply. A child that the step has
/// forked does not ask, and stops.
fn report_stage(stage: Stage) -> u32 {
    let next = ITERATIONS.fetch_add(1, Relaxed) + 1;
    let reply = match process::driven_header() {
        Some(header) => repeat::ask_command(header, stage, 0, next),
        None => STOP,
    };
    if reply == STOP || stage == Stage::SectionAbandoned {
        IS_IN_SECTION.store(false, Release);
    }
    reply
}
