//! Keeps the tracer's own calls into libc from changing the program's `errno`.

use core::ffi::c_int;

/// Returns the address of this thread's `errno`.
pub fn location() -> *mut c_int {
    // SAFETY: the function has no preconditions.
    unsafe { libc::__errno_location() }
}

/// Runs `work`, and then restores `errno`.
pub fn preserve<T>(work: impl FnOnce() -> T) -> T {
    let errno = location();
    // SAFETY: `errno` belongs to this thread, and lasts as long as it does.
    let saved = unsafe { errno.read() };
    let result = work();
    // SAFETY: this is still the same thread.
    unsafe { errno.write(saved) };
    result
}
