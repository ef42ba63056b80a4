//! The C interface for the `heapcheck` library, which declares it for itself: the two are released
//! apart, so the layout of a version never changes.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use super::{accounts, repeat};
use crate::ledger::slot::Block;
use crate::ledger::{EventKind, Reply, Stage};
use crate::preload::arch::Caller;
use crate::preload::process::{PROCESS, RECORDED};
use crate::preload::{events, holdings, thread};
use crate::protocol::LIBRARY_VERSION;

const NOT_DRIVEN: u32 = u32::MAX;

#[repr(C)]
struct Version1 {
    acquired: unsafe extern "C" fn(),
    releasing: extern "C" fn(*mut c_void),
    restored: extern "C" fn(*mut c_void, usize, u32),
    pause: extern "C" fn() -> bool,
    resume: extern "C" fn(bool),
    observe: extern "C" fn(accounts::Observer),
    begin: unsafe extern "C" fn(*const u8, usize, u32, &[u64; 5]) -> u32,
    iterated: extern "C" fn() -> u32,
    abandon: extern "C" fn(),
    moving: extern "C" fn(*mut c_void) -> u32,
    snapshot: unsafe extern "C" fn(*const u8, usize),
}

static VERSION_1: Version1 = Version1 {
    acquired: heapcheck_acquired,
    releasing,
    restored,
    pause: thread::pause,
    resume: thread::resume,
    observe: accounts::observe,
    begin,
    iterated,
    abandon,
    moving,
    snapshot,
};

static IS_IN_SECTION: AtomicBool = AtomicBool::new(false);
static ITERATIONS: AtomicU32 = AtomicU32::new(0);

#[cfg_attr(preload, unsafe(no_mangle))]
extern "C" fn heapcheck_interface(version: u32) -> Option<&'static Version1> {
    serves(version).then_some(&VERSION_1)
}

/// If not, the command hears of it.
pub fn serves(version: u32) -> bool {
    thread::enter(|_| ());
    if let Some(header) = PROCESS.header().filter(|_| version != LIBRARY_VERSION) {
        header.foreign_library.store(u64::from(version) + 1, Release);
    }
    version == LIBRARY_VERSION
}

entry_point!(heapcheck_acquired, 3, acquired);

extern "C" fn acquired(block: *mut c_void, size: usize, written: usize, caller: Caller) {
    accounts::enter(&PROCESS.wrapped_blocks, block, size, written, caller);
}

extern "C" fn releasing(block: *mut c_void) {
    accounts::take_from(&PROCESS.wrapped_blocks, block, EventKind::Released);
}

extern "C" fn moving(block: *mut c_void) -> u32 {
    thread::enter(|_| ());
    accounts::take_from(&PROCESS.wrapped_blocks, block, EventKind::Moving).map_or(0, |it| it.site)
}

unsafe extern "C" fn snapshot(name: *const u8, length: usize) {
    if PROCESS.extras.load(Relaxed) & RECORDED != 0 {
        // SAFETY: the library passes a string.
        let name = unsafe { core::slice::from_raw_parts(name, length) };
        let id = holdings::with_book(|book, _| book.name(name));
        events::tell_recorder(EventKind::Snapshot, id.unwrap_or(0) as usize);
    }
}

extern "C" fn restored(block: *mut c_void, size: usize, site: u32) {
    if site != 0 {
        accounts::put_into(
            &PROCESS.wrapped_blocks,
            block,
            Block { site, upper_half: false, size: size as u64 },
        );
    }
}

unsafe extern "C" fn begin(file: *const u8, length: usize, line: u32, limits: &[u64; 5]) -> u32 {
    let Some(header) = repeat::driven_header() else { return NOT_DRIVEN };
    if IS_IN_SECTION.swap(true, Acquire) {
        header.section.overlaps.fetch_add(1, Relaxed);
        return NOT_DRIVEN;
    }
    // SAFETY: the library passes a string.
    header.section.file.set(unsafe { core::slice::from_raw_parts(file, length) });
    header.section.line.store(line, Relaxed);
    header.section.limits.iter().zip(limits).for_each(|(cell, &limit)| cell.store(limit, Relaxed));
    ITERATIONS.store(0, Relaxed);
    ask(Stage::SectionBegins)
}

extern "C" fn iterated() -> u32 {
    ask(Stage::SectionIterated)
}

extern "C" fn abandon() {
    ask(Stage::SectionAbandoned);
}

/// A child that the step has forked gets no say.
fn ask(stage: Stage) -> u32 {
    let next = ITERATIONS.fetch_add(1, Relaxed) + 1;
    let reply = repeat::driven_header()
        .map_or(Reply::Stop as u32, |header| repeat::ask(header, stage, 0, next));
    if reply == Reply::Stop as u32 || stage == Stage::SectionAbandoned {
        IS_IN_SECTION.store(false, Release);
    }
    reply
}
