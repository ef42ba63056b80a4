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
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
        "mov [r8], rsp",
        "call rcx",
        "mov edi, eax",
        "mov rsi, rsp",
        "jmp {escape}",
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
        "mov eax, edi",
        "lea rsp, [rsi + 8]",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}
