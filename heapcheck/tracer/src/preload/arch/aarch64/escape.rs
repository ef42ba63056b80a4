//! Returns from `main` at once, from any depth, as `longjmp` would.

use core::ffi::{c_char, c_int};

/// Calls `main`, having noted in `escape` what [`escape`] needs to return from this call.
///
/// # Safety
/// `main` must be a C `main` that takes these arguments, and `escape` must be writable.
#[unsafe(naked)]
pub unsafe extern "C" fn call_with_escape(
    count: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    main: usize,
    escape: *mut usize,
) -> c_int {
    core::arch::naked_asm!(
        "sub sp, sp, #160",
        "stp x29, x30, [sp, #144]",
        preserved_registers!("stp"),
        "mov x9, sp",
        "str x9, [x4]",
        "blr x3",
        "mov x1, sp",
        "b {escape}",
        escape = sym self::escape,
    )
}

/// Makes a [`call_with_escape`] return `result`, and abandons the frames inside it.
///
/// # Safety
/// `to` must come from a [`call_with_escape`] that this thread is still in.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(result: c_int, to: usize) -> ! {
    core::arch::naked_asm!(
        "mov sp, x1",
        preserved_registers!("ldp"),
        "ldp x29, x30, [sp, #144]",
        "add sp, sp, #160",
        "ret",
    )
}
