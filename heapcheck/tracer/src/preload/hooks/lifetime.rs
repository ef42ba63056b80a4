//! The start, the forks and the end of a process.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::{cxx, descriptors, environment, exec, malloc, mappings, pause, repeat, tasks};
use crate::ledger::EventKind;
use crate::preload::arch::{self, Saved};
use crate::preload::next::next_functions;
use crate::preload::process::{self, PROCESS};
use crate::preload::{events, kernel, thread};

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

/// The hooks work before this runs. It does ahead of time what would take the loader's lock.
extern "C" fn start() {
    malloc::look_up_all();
    exec::look_up_all();
    repeat::look_up_all();
    descriptors::look_up_all();
    mappings::look_up_all();
    tasks::look_up_all();
    look_up_all();
    // This also opens the ledger of a program that never allocates.
    thread::unrecorded(cxx::look_up_all);
    // SAFETY: the program has not started, and the handlers last as long as the process.
    unsafe {
        environment::hide_added_preload();
        on_exit(after_handlers, core::ptr::null_mut());
        __register_atfork(0, 0, forked, 0);
    }
}

/// Opens a child's ledger at once, before it can drop the rights that this takes.
extern "C" fn forked() {
    thread::forget();
    thread::enter(|_| ());
}

saving_entry_point!(fn after_handlers(c_int), exit_from_libc);

/// The last of the exit handlers. libc's frame for them lies over that of `main`, whose pointers
/// may still be there, so only the registers that it has saved count.
extern "C" fn exit_from_libc(status: c_int, saved: &Saved) {
    note_exit(status, saved, || {
        thread::enter(|state| {
            state.stack.capture(saved.caller());
            Some(state.stack.frames().iter().nth_back(1)?.at.stack_pointer - arch::MOST_SAVED)
        })?
    });
}

saving_entry_point!(#[cfg_attr(preload, unsafe(no_mangle))] fn _exit(c_int) -> !, exit_at_once);

extern "C" fn exit_at_once(status: c_int, saved: &Saved) -> ! {
    note_exit(status, saved, || None);
    // SAFETY: the program's own call, passed on.
    unsafe { EXIT.get()(status) }
}

fn note_exit(status: c_int, saved: &Saved, live_from: impl FnOnce() -> Option<usize>) {
    // A `vfork` child exits in its parent's memory.
    let Some(header) =
        PROCESS.header().filter(|_| PROCESS.id.load(Relaxed) == kernel::process_id())
    else {
        return;
    };
    header.exit.store((status & 0xff) as u32 + 1, Release);
    events::tell_recorder(EventKind::Exiting, 0);
    let is_only_run = status == 0
        && repeat::driven_header().is_some()
        && header.handshake.ended.load(Relaxed) == 0;
    if is_only_run || process::orders().wait_at_exit {
        pause::standing(header, saved, live_from(), || pause::await_dismissal(header));
    }
}
