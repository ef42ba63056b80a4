//! Writes over the start of the program's functions.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicUsize};

use super::arch::{self, DETOUR_BYTES, PAGE};
use super::kernel;

/// Code that lies over the start of a function for a while, and the bytes that it has replaced.
pub struct Detour {
    /// The function's address, or 0 if the detour is not in place.
    function: AtomicUsize,
    own_bytes: [AtomicU8; DETOUR_BYTES],
}

impl Detour {
    pub const fn new() -> Self {
        Self {
            function: AtomicUsize::new(0),
            own_bytes: [const { AtomicU8::new(0) }; DETOUR_BYTES],
        }
    }

    pub fn is_over(&self, function: usize) -> bool {
        self.function.load(Acquire) == function
    }

    /// Writes `code` over a function. Returns `None` if the system forbids that.
    ///
    /// # Safety
    /// The same as for [`overwrite`].
    pub unsafe fn place(&self, function: usize, code: &[u8; DETOUR_BYTES]) -> Option<()> {
        for (offset, byte) in self.own_bytes.iter().enumerate() {
            // SAFETY: the function has so many bytes.
            byte.store(unsafe { *((function + offset) as *const u8) }, Relaxed);
        }
        self.function.store(function, Release);
        // SAFETY: the caller guarantees the function and the code.
        unsafe { overwrite(function, code) }
    }

    /// Puts the function's own bytes back, and returns its address.
    ///
    /// # Safety
    /// The detour must be in place, and no other thread may remove it meanwhile.
    pub unsafe fn remove(&self) -> usize {
        let function = self.function.swap(0, Acquire);
        // SAFETY: these are the function's own bytes.
        unsafe { overwrite(function, &self.own_bytes.each_ref().map(|byte| byte.load(Relaxed))) };
        function
    }
}

/// Replaces the start of a function. Returns `None` if the system forbids writing to code.
///
/// # Safety
/// The function must have so many bytes, at least two, and be right with the new ones. Unless its
/// address is even, no other thread may call it meanwhile.
pub unsafe fn overwrite(function: usize, code: &[u8]) -> Option<()> {
    let (&first, rest) = code.split_first_chunk::<2>()?;
    let write_first = |bytes: [u8; 2]| {
        let head = function as *mut u16;
        // SAFETY: the bytes are writable by now, and only aligned ones may be in use.
        unsafe {
            if head.is_aligned() {
                AtomicU16::from_ptr(head).store(u16::from_ne_bytes(bytes), Release);
            } else {
                head.write_unaligned(u16::from_ne_bytes(bytes));
            }
        }
    };
    // SAFETY: the pages have code, and stay readable and executable.
    unsafe { protect(function, code.len(), libc::PROT_WRITE) }?;
    write_first(arch::SPIN);
    for (offset, &byte) in rest.iter().enumerate() {
        // SAFETY: the function has so many bytes, and they are writable now.
        unsafe { ((function + 2 + offset) as *mut u8).write_volatile(byte) };
    }
    write_first(first);
    // SAFETY: nothing writes to the code any more.
    unsafe { protect(function, code.len(), 0) }
}

/// Makes the pages of a range readable and executable, and gives them any `further` rights.
///
/// # Safety
/// The pages must have nothing that needs other rights.
pub unsafe fn protect(start: usize, length: usize, further: c_int) -> Option<()> {
    let rights = libc::PROT_READ | libc::PROT_EXEC | further;
    let arguments = [start / PAGE * PAGE, start % PAGE + length, rights as usize];
    // SAFETY: the caller guarantees the pages.
    unsafe { kernel::syscall(libc::SYS_mprotect, arguments) }.ok().map(drop)
}
