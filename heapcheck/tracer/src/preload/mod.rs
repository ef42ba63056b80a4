//! The part that runs inside the traced program.
//!
//! Nothing here allocates from the program's heap, keeps a descriptor, changes `errno`, reaches a
//! cancellation point, or takes a lock on the way from `malloc` to the ledger.

#[macro_use]
mod x86_64;

mod announce;
mod blocks;
mod clock;
mod events;
mod holdings;
mod hooks;
mod kernel;
mod memory_map;
mod modules;
mod next;
mod pages;
mod process;
mod sites;
mod table;
mod thread;
mod unwind;

use x86_64 as arch;

#[cfg(preload)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

#[cfg(preload)]
#[link(name = "c")]
unsafe extern "C" {}
