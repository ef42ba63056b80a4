//! Reads and writes the sets of registers of a thread that `ptrace` has stopped.

#![allow(unsafe_code)]

use std::io;

/// The kinds of set that every processor has.
pub const GENERAL: usize = 1;
pub const FLOATING_POINT: usize = 2;

/// A type that consists of integers alone.
///
/// # Safety
/// It must have no padding, and any bytes must be valid for it.
pub unsafe trait Integers: Copy {}

// SAFETY: it is an integer.
unsafe impl Integers for i32 {}
// SAFETY: it is an array of integers.
unsafe impl<const N: usize> Integers for [u64; N] {}
// SAFETY: all its fields are words.
unsafe impl Integers for libc::user_regs_struct {}

/// Reads a set, or as much of its start as a `T` has room for.
pub fn read<T: Integers>(thread: u32, kind: usize) -> io::Result<T> {
    // SAFETY: any bytes are valid for the type.
    let mut value: T = unsafe { std::mem::zeroed() };
    // SAFETY: the value has so many bytes, and any are valid for it.
    unsafe {
        request(libc::PTRACE_GETREGSET, thread, kind, (&raw mut value).cast(), size_of::<T>())
    }?;
    Ok(value)
}

/// Reads a set whose size depends on the processor.
pub fn read_bytes(thread: u32, kind: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 32 << 10];
    // SAFETY: the buffer has so many bytes.
    let length =
        unsafe { request(libc::PTRACE_GETREGSET, thread, kind, bytes.as_mut_ptr(), bytes.len()) }?;
    bytes.truncate(length);
    Ok(bytes)
}

pub fn write<T: Integers>(thread: u32, kind: usize, mut value: T) -> io::Result<()> {
    // SAFETY: the value has so many bytes.
    unsafe {
        request(libc::PTRACE_SETREGSET, thread, kind, (&raw mut value).cast(), size_of::<T>())
    }
    .map(drop)
}

/// Returns the number of bytes that the kernel has used.
///
/// # Safety
/// The buffer must have `length` bytes that may be read and written.
unsafe fn request(
    request: u32,
    thread: u32,
    kind: usize,
    start: *mut u8,
    length: usize,
) -> io::Result<usize> {
    let mut buffer = libc::iovec { iov_base: start.cast(), iov_len: length };
    // SAFETY: the kernel stays within the buffer, and then shortens its length.
    match unsafe { libc::ptrace(request, thread as libc::pid_t, kind, &raw mut buffer) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(buffer.iov_len),
    }
}
