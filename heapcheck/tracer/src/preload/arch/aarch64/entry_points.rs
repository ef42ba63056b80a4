//! Macros for the exported functions that pass their caller's registers to a hook.
//!
//! A call pushes nothing here, so each entry point puts the return address just below its caller's
//! stack pointer, where a `Caller` expects it.

use super::super::saved_call::Saved;

/// The registers that a function must preserve, as `saving_entry_point!` stores them.
pub type SavedRegisters = Saved<[usize; 18]>;

/// The bytes at the top of a frame that have all its saved registers. gcc puts them at the bottom.
pub const SAVED_AT_TOP_OF_FRAME: Option<usize> = None;

/// Begins a function with a frame of so many bytes, at whose top are x29 and x30.
macro_rules! open_frame {
    ($bytes:literal) => {
        concat!(
            ".cfi_startproc\n",
            "sub sp, sp, #",
            $bytes,
            "\n.cfi_def_cfa_offset ",
            $bytes,
            "\n",
            "stp x29, x30, [sp, #",
            $bytes,
            " - 16]\n.cfi_offset x29, -16\n.cfi_offset x30, -8",
        )
    };
}

/// Ends a function that [`open_frame!`] has begun, with its last instruction.
macro_rules! close_frame {
    ($bytes:literal, $last:literal) => {
        concat!(
            "ldp x29, x30, [sp, #",
            $bytes,
            " - 16]\n.cfi_restore x29\n.cfi_restore x30\n",
            "add sp, sp, #",
            $bytes,
            "\n.cfi_def_cfa sp, 0\n",
            $last,
            "\n.cfi_endproc",
        )
    };
}

/// Exports `$symbol(types)` as a call of `$hook`, which gets the same arguments and then a
/// `Caller`. Each argument must take one general register.
macro_rules! entry_point {
    ($symbol:ident($a:ty) => $hook:path) => {
        entry_point!(@ $symbol($a), "x1", "x2", $hook);
    };
    ($symbol:ident($a:ty, $b:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b), "x2", "x3", $hook);
    };
    ($symbol:ident($a:ty, $b:ty, $c:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b, $c), "x3", "x4", $hook);
    };
    ($symbol:ident($a:ty, $b:ty, $c:ty, $d:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b, $c, $d), "x4", "x5", $hook);
    };
    ($symbol:ident($a:ty, $b:ty, $c:ty, $d:ty, $e:ty, $f:ty) => $hook:path) => {
        entry_point!(@ $symbol($a, $b, $c, $d, $e, $f), "x6", "x7", $hook);
    };
    (@ $symbol:ident($($type:ty),*), $first:literal, $second:literal, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $symbol($(_: $type),*) {
            core::arch::naked_asm!(
                open_frame!(16),
                concat!("add ", $first, ", sp, #8"),
                concat!("mov ", $second, ", x29"),
                "bl {hook}",
                close_frame!(16, "ret"),
                hook = sym $hook,
            )
        }
    };
}

/// Stores or loads, at the stack pointer, the registers that a function must preserve.
macro_rules! preserved_registers {
    ($operation:literal) => {
        concat!(
            $operation,
            " x19, x20, [sp]\n",
            $operation,
            " x21, x22, [sp, #16]\n",
            $operation,
            " x23, x24, [sp, #32]\n",
            $operation,
            " x25, x26, [sp, #48]\n",
            $operation,
            " x27, x28, [sp, #64]\n",
            $operation,
            " d8, d9, [sp, #80]\n",
            $operation,
            " d10, d11, [sp, #96]\n",
            $operation,
            " d12, d13, [sp, #112]\n",
            $operation,
            " d14, d15, [sp, #128]",
        )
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
                open_frame!(160),
                preserved_registers!("stp"),
                "mov x1, sp",
                "bl {hook}",
                close_frame!(160, "ret"),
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
            // The seven arguments in registers go next to those on the stack.
            core::arch::naked_asm!(
                "stp x30, x1, [sp, #-64]!",
                "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
                "add x1, sp, #8",
                "bl {hook}",
                "ldr x30, [sp], #64",
                "ret",
                hook = sym $hook,
            )
        }
    };
}
