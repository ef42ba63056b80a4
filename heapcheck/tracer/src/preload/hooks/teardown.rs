//! Holds a test for a scan before it shuts an async runtime down, or signals a child.
//!
//! A runtime's shutdown calls no function of a library, so it is caught by a **detour**: a jump that
//! is written over the start of the function, and taken out again the first time that it is reached.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::ledger::HoldCause;
use crate::preload::code::Detour;
use crate::preload::next::next_functions;
use crate::preload::{events, kernel, process};
use crate::protocol::MOST_DETOURS;

next_functions! {
    KILL = c"kill": fn(c_int, c_int) -> c_int;
}

static DETOURS: [Detour; MOST_DETOURS] = [const { Detour::new() }; MOST_DETOURS];

static IS_REMOVING: AtomicBool = AtomicBool::new(false);

/// Reads an address as the command writes it in a variable.
pub fn parse_address(text: &[u8]) -> Option<usize> {
    usize::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

/// Places a detour at each of a list of hexadecimal addresses, to which `bias` is added.
///
/// # Safety
/// Each must be that of a function that has room for a jump, and only integer arguments.
pub unsafe fn place_detours(addresses: &[u8], bias: usize) {
    let addresses = addresses.split(|&byte| byte == b',').filter_map(parse_address);
    for (detour, address) in DETOURS.iter().zip(addresses) {
        let function = address.wrapping_add(bias);
        if !function.is_multiple_of(2) {
            continue;
        }
        // SAFETY: the caller guarantees the function, and the detour leads back to its start.
        unsafe { detour.place(function, stand_in as *const () as usize) };
    }
}

detour_entry_point!(stand_in, remove_and_hold);

extern "C" fn remove_and_hold(function: usize) {
    while IS_REMOVING.swap(true, Acquire) {
        kernel::yield_now();
    }
    let detour = DETOURS.iter().find(|detour| detour.is_over(function));
    if let Some(detour) = detour {
        // SAFETY: it is in place, and `IS_REMOVING` keeps other threads out.
        unsafe { detour.remove() };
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
