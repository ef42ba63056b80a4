//! Holds a test for a scan before it shuts an async runtime down, or signals a child.
//!
//! A runtime's shutdown calls no function of a library, so it is caught by a **detour**: a call that
//! is written over the start of the function, and taken out again the first time that it is reached.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicUsize};

use crate::ledger::HoldCause;
use crate::preload::arch::{self, DETOUR_BYTES, PAGE};
use crate::preload::next::next_functions;
use crate::preload::{events, kernel, process};
use crate::protocol::MOST_DETOURS;

next_functions! {
    KILL = c"kill": fn(c_int, c_int) -> c_int;
}

struct Detour {
    /// The function's address, or 0 if no detour is in place.
    function: AtomicUsize,
    own_bytes: [AtomicU8; DETOUR_BYTES],
}

static DETOURS: [Detour; MOST_DETOURS] = [const {
    Detour { function: AtomicUsize::new(0), own_bytes: [const { AtomicU8::new(0) }; DETOUR_BYTES] }
}; MOST_DETOURS];

static IS_REMOVING: AtomicBool = AtomicBool::new(false);

/// Places a detour at each of a list of hexadecimal addresses, to which `bias` is added.
///
/// # Safety
/// Each must be that of a function of at least [`DETOUR_BYTES`], with only integer arguments.
pub unsafe fn place_detours(addresses: &[u8], bias: usize) {
    let parse = |text| usize::from_str_radix(str::from_utf8(text).ok()?, 16).ok();
    let addresses = addresses.split(|&byte| byte == b',').filter_map(parse);
    for (detour, address) in DETOURS.iter().zip(addresses) {
        let function = address.wrapping_add(bias);
        for (offset, byte) in detour.own_bytes.iter().enumerate() {
            // SAFETY: the function has so many bytes.
            byte.store(unsafe { *((function + offset) as *const u8) }, Relaxed);
        }
        detour.function.store(function, Release);
        // SAFETY: the caller guarantees the function, and the detour leads back to its start.
        unsafe { overwrite(function, arch::detour_to(stand_in as *const () as usize)) };
    }
}

/// Replaces the start of a function, unless the system forbids writing to code.
///
/// # Safety
/// The function must have so many bytes, and be right with the new ones.
unsafe fn overwrite(function: usize, [first, second, rest @ ..]: [u8; DETOUR_BYTES]) {
    let protect = |flags: c_int| {
        let arguments = [function / PAGE * PAGE, function % PAGE + DETOUR_BYTES, flags as usize];
        // SAFETY: the pages have code, and stay readable and executable.
        unsafe { kernel::syscall(libc::SYS_mprotect, arguments) }
    };
    if !function.is_multiple_of(2)
        || protect(libc::PROT_READ | libc::PROT_EXEC | libc::PROT_WRITE).is_err()
    {
        return;
    }
    // SAFETY: the bytes are writable now, and the first two are aligned.
    unsafe {
        let head = AtomicU16::from_ptr(function as *mut u16);
        head.store(u16::from_ne_bytes(arch::SPIN), Release);
        ((function + 2) as *mut [u8; DETOUR_BYTES - 2]).write_volatile(rest);
        head.store(u16::from_ne_bytes([first, second]), Release);
    }
    let _ = protect(libc::PROT_READ | libc::PROT_EXEC);
}

detour_entry_point!(stand_in, remove_and_hold);

extern "C" fn remove_and_hold(function: usize) {
    while IS_REMOVING.swap(true, Acquire) {
        kernel::yield_now();
    }
    let detour = DETOURS.iter().find(|detour| detour.function.load(Acquire) == function);
    if let Some(detour) = detour {
        detour.function.store(0, Relaxed);
        // SAFETY: these are the function's own bytes.
        unsafe { overwrite(function, detour.own_bytes.each_ref().map(|byte| byte.load(Relaxed))) };
    }
    IS_REMOVING.store(false, Release);
    if detour.is_some() && process::driven_header().is_some() {
        events::hold(HoldCause::Shutdown);
    }
}

/// Sends a signal, once the command has had a look at the children that it may end.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn kill(process: c_int, signal: c_int) -> c_int {
    let ends = [libc::SIGKILL, libc::SIGTERM, libc::SIGINT].contains(&signal);
    if ends && process::driven_header().is_some() {
        events::hold(HoldCause::Signal);
    }
    // SAFETY: `kill` takes any numbers.
    unsafe { KILL.get()(process, signal) }
}
