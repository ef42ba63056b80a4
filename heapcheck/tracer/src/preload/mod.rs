//! The part that runs inside the traced program.
//!
//! Nothing here allocates from the program's heap, keeps a descriptor, changes `errno`, reaches a
//! cancellation point, or takes a lock on the way from `malloc` to the ledger.

#[macro_use]
mod arch;

mod attachment;
mod blocks;
mod clock;
mod code;
mod code_ranges;
mod environment;
mod errno;
mod events;
mod hash_table;
mod hooks;
mod interface;
mod kernel;
mod ledger_file;
mod ledger_writer;
mod link_maps;
mod loader;
mod mapping_list;
mod memory_map;
mod modules;
mod next;
mod own_pages;
mod process;
mod resource_table;
mod resources;
mod sites;
mod socket;
mod thread;
mod thread_pool;
mod tracking;
mod unwind;

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

#[cfg(preload)]
// Before glibc 2.34, these two are libraries of their own.
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {}
