//! The start, the forks and the end of a process.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::{cxx, environment, exec, malloc, repeat};
use crate::preload::next::next_functions;
use crate::preload::process::PROCESS;
use crate::preload::{kernel, thread};

next_functions! {
    EXIT = c"_exit": fn(c_int) -> !;
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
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
    look_up_all();
    // This also opens the ledger of a program that never allocates.
    thread::unrecorded(cxx::look_up_all);
    // SAFETY: the program has not started, and the handlers last as long as the process.
    unsafe {
        environment::hide_added_preload();
        on_exit(note_exit, core::ptr::null_mut());
        __register_atfork(0, 0, forked, 0);
    }
}

/// Opens a child's ledger at once, before it can drop the rights that this takes.
extern "C" fn forked() {
    thread::forget();
    thread::enter(|_| ());
}

extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    // A `vfork` child exits in its parent's memory.
    if let Some(header) =
        PROCESS.header().filter(|_| PROCESS.id.load(Relaxed) == kernel::process_id())
    {
        header.exit.store((status & 0xff) as u32 + 1, Release);
    }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn _exit(status: c_int) -> ! {
    note_exit(status, core::ptr::null_mut());
    // SAFETY: the program's own call, passed on.
    unsafe { EXIT.get()(status) }
}
