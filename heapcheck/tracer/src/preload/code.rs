//! Writes over the start of the program's functions.

use core::ffi::c_int;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Release;

use super::arch::{self, PAGE};
use super::kernel;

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
