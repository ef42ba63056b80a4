//! Hooks for the start, the forks and the end of a process.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::{
    attaching, command_wait, cxx, descriptors, exec, jumps, malloc, mappings, patching, repeat,
    shutdown, start_main, tasks, teardown,
};
use crate::ledger::{EventKind, Occasion};
use crate::preload::arch::{SAVED_AT_TOP_OF_FRAME, SavedRegisters};
use crate::preload::next::next_functions;
use crate::preload::process::{self, PROCESS};
use crate::preload::{environment, events, loader, memory_map, thread};
use crate::protocol::{LONGEST_TRACER_PATH, WATCHED_SUFFIX};

next_functions! {
    EXIT = c"_exit": fn(c_int) -> !;
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int), argument: *mut c_void) -> c_int;
    fn __register_atfork(
        prepare: usize,
        parent: usize,
        child: extern "C" fn(),
        module: usize,
    ) -> c_int;
}

#[cfg_attr(preload, used, unsafe(link_section = ".init_array"))]
static CONSTRUCTOR: extern "C" fn() = start;

/// Sets the tracer up when it is loaded. The hooks work before this runs, but it does ahead of time
/// what would make them take the loader's lock.
extern "C" fn start() {
    if let Some(path) = loader::tracer_path().filter(|_| loader::is_attached()) {
        return attaching::attach(path);
    }
    malloc::look_up_all();
    // A look-up allocates if it fails. This also opens the ledger of a program that never allocates.
    thread::untracked(|| {
        exec::look_up_all();
        jumps::look_up_all();
        repeat::look_up_all();
        start_main::look_up_all();
        descriptors::look_up_all();
        mappings::look_up_all();
        tasks::look_up_all();
        teardown::look_up_all();
        shutdown::look_up_all();
        look_up_all();
        cxx::look_up_all();
    });
    patching::patch_program();
    // SAFETY: the program's `main` has not started, so none of its threads uses the environment.
    unsafe { environment::hide_added_preload() };
    // SAFETY: the handlers have the types that glibc calls them by, and the tracer is never
    // unloaded.
    unsafe {
        on_exit(after_handlers, core::ptr::null_mut());
        __register_atfork(0, 0, after_fork, 0);
    }
}

/// Opens a child's ledger at once, before the child can drop the privileges that this needs.
extern "C" fn after_fork() {
    thread::forget();
    thread::set_up();
}

saving_entry_point!(fn after_handlers(c_int), exit_from_libc);

/// Notes a normal exit, as the last of the exit handlers.
///
/// libc's frame for the handlers lies where that of `main` was, and may still hold its pointers. So
/// a scan gets only the top of that frame, where it has saved its caller's registers.
extern "C" fn exit_from_libc(status: c_int, saved: &SavedRegisters) {
    note_exit(status, saved, || {
        let top = SAVED_AT_TOP_OF_FRAME?;
        thread::with_state(|state| {
            state.stack.capture(saved.caller());
            let outer_frame = state.stack.frames().iter().nth_back(1)?;
            Some(outer_frame.registers.stack_pointer - top)
        })?
    });
}

saving_entry_point!(#[cfg_attr(preload, unsafe(no_mangle))] fn _exit(c_int) -> !, exit_at_once);

extern "C" fn exit_at_once(status: c_int, saved: &SavedRegisters) -> ! {
    note_exit(status, saved, || None);
    // SAFETY: `_exit` has no preconditions.
    unsafe { EXIT.get()(status) }
}

/// Writes the exit status to the ledger, and waits for a scan if the command wants one.
fn note_exit(status: c_int, saved: &SavedRegisters, live_from: impl FnOnce() -> Option<usize>) {
    let Some(header) = PROCESS.ledger.header() else { return };
    // A `vfork` child exits in its parent's memory.
    if PROCESS.is_borrowed() {
        return;
    }
    header.exit.store((status & 0xff) as u32 + 1, Release);
    events::sync_with_recorder(EventKind::Exiting, 0);
    let is_wanted = match process::driven_header() {
        // A test is scanned if this has been its only run.
        Some(_) => status == 0 && header.handshake.ended.load(Relaxed) == 0,
        None => process::options().wait_at_exit || is_watched_child(),
    };
    if is_wanted {
        command_wait::with_registers_published(header, saved, live_from(), || {
            command_wait::await_scan(header, Occasion::Exit)
        });
    }
}

/// Returns whether the command is watching a test's children, and this program is among those that
/// it wants.
fn is_watched_child() -> bool {
    let mut link = [0; LONGEST_TRACER_PATH + WATCHED_SUFFIX.len() + 1];
    let path = loader::tracer_path().unwrap_or_default().iter().chain(WATCHED_SUFFIX.as_bytes());
    for (cell, &byte) in link.iter_mut().rev().skip(1).rev().zip(path) {
        *cell = byte;
    }
    let link = CStr::from_bytes_until_nul(&link).unwrap_or_default();
    let has_program =
        |folder: &[u8]| memory_map::with_program_path(|path| path.starts_with(folder));
    memory_map::with_link_target(link, has_program) == Some(Some(true))
}
