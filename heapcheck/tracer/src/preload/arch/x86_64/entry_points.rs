//! Macros for the exported functions that pass their caller's registers to a hook.

use super::super::saved_call::Saved;

/// A return address and the six callee-saved registers, as `saving_entry_point!` pushes them.
pub type SavedRegisters = Saved<[usize; 5]>;

/// The bytes at the top of a frame that have all its saved registers.
pub const SAVED_AT_TOP_OF_FRAME: Option<usize> = Some(size_of::<SavedRegisters>());

/// Exports `$symbol(types)` as a jump to `$hook`, which gets the same arguments and then a
/// `Caller`. Each argument must take one general register.
macro_rules! entry_point {
    ($symbol:ident($a:ty) => $hook:path) => {
        entry_point!(@ $symbol($a), "rsi", "rdx", $hook);
    };
    ($symbol:ident($a:ty, $b:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b), "rdx", "rcx", $hook);
    };
    ($symbol:ident($a:ty, $b:ty, $c:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b, $c), "rcx", "r8", $hook);
    };
    ($symbol:ident($a:ty, $b:ty, $c:ty, $d:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b, $c, $d), "r8", "r9", $hook);
    };
    // With no register left, the `Caller` goes on the stack.
    ($symbol:ident($a:ty, $b:ty, $c:ty, $d:ty, $e:ty, $f:ty) => $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol(_: $a, _: $b, _: $c, _: $d, _: $e, _: $f) {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov r11, rsp",
                "push 0", "push rbp", "push r11",
                ".cfi_adjust_cfa_offset 24",
                "call {hook}",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "ret",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
    (@ $symbol:ident($($type:ty),*), $first:literal, $second:literal, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $symbol($(_: $type),*) {
            core::arch::naked_asm!(
                ".cfi_startproc",
                concat!("mov ", $first, ", rsp"),
                concat!("mov ", $second, ", rbp"),
                "jmp {hook}",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

/// Defines `$symbol(argument)` as a call of `$hook(argument, &SavedRegisters)`. The stack above the
/// saved registers then has all that the caller holds, and nothing stale of the tracer's.
macro_rules! saving_entry_point {
    ($(#[$attribute:meta])* fn $symbol:ident($type:ty) $(-> $result:ty)?, $hook:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        extern "C" fn $symbol(_: $type) $(-> $result)? {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
                "mov rsi, rsp",
                "push 0",
                ".cfi_adjust_cfa_offset 56",
                "call {hook}",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "ret",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

/// Exports `$symbol(path, ...)` as a call of `$hook(path, list)`, with the rest as an array.
macro_rules! variadic_entry_point {
    ($symbol:ident, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            // The return address is moved down, so that the five arguments in registers can be
            // pushed next to those on the stack.
            core::arch::naked_asm!(
                "pop rax",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {hook}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                hook = sym $hook,
            )
        }
    };
}
