//! Entry points that pass on a call whose signature is unknown.

use super::super::saved_call::{Arguments, Saved};

/// The registers of a call, as [`forwarding_entry_point!`] saves them below its stack arguments.
pub type SavedCall = Saved<Arguments<8>>;

/// Exports a function that jumps to a [`forwarding_entry_point!`] with its index.
macro_rules! indexed_entry_point {
    ($name:expr, $index:expr, $forward:path) => {{
        #[cfg_attr(preload, unsafe(export_name = $name))]
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            core::arch::naked_asm!("mov x9, #{index}", "b {forward}", index = const $index, forward = sym $forward)
        }
        hook
    }};
}

/// Calls `$before(&SavedCall) -> ForwardTarget`, then that function with the same arguments, then
/// `$after(&SavedCall, result)`. Every argument and result register gets through.
macro_rules! forwarding_entry_point {
    ($symbol:ident, $before:path, $after:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                open_frame!(304),
                "add x29, sp, #288", ".cfi_def_cfa x29, 16",
                "stp x0, x1, [sp]", "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]", "stp x8, x9, [sp, #64]",
                "stp q0, q1, [sp, #80]", "stp q2, q3, [sp, #112]",
                "stp q4, q5, [sp, #144]", "stp q6, q7, [sp, #176]",
                "mov x0, sp",
                "bl {before}",
                "mov x16, x0", "mov x9, sp",
                // An even number of words keeps the stack aligned.
                "add x10, x1, #1", "and x10, x10, #~1", "sub sp, sp, x10, lsl #3",
                "add x11, x29, #16",
                "2:", "subs x1, x1, #1", "b.lo 3f",
                "ldr x10, [x11, x1, lsl #3]", "str x10, [sp, x1, lsl #3]", "b 2b",
                "3:",
                "ldp x0, x1, [x9]", "ldp x2, x3, [x9, #16]", "ldp x4, x5, [x9, #32]",
                "ldp x6, x7, [x9, #48]", "ldr x8, [x9, #64]",
                "ldp q0, q1, [x9, #80]", "ldp q2, q3, [x9, #112]",
                "ldp q4, q5, [x9, #144]", "ldp q6, q7, [x9, #176]",
                "blr x16",
                "sub sp, x29, #288", ".cfi_def_cfa sp, 304",
                "stp x0, x1, [sp, #208]", "stp q0, q1, [sp, #224]", "stp q2, q3, [sp, #256]",
                "mov x1, x0", "mov x0, sp",
                "bl {after}",
                "ldp x0, x1, [sp, #208]", "ldp q0, q1, [sp, #224]", "ldp q2, q3, [sp, #256]",
                close_frame!(304, "ret"),
                before = sym $before,
                after = sym $after,
            )
        }
    };
}

/// Exports a function of two arguments that jumps to the function which
/// `$choose(first, second, return address)` returns. That function sees the original caller.
macro_rules! diverting_entry_point {
    ($name:literal, $choose:path) => {
        #[cfg_attr(preload, unsafe(export_name = $name))]
        #[unsafe(naked)]
        unsafe extern "C" fn diverted() {
            core::arch::naked_asm!(
                open_frame!(32),
                "stp x0, x1, [sp]", "mov x2, x30",
                "bl {choose}",
                "mov x16, x0", "ldp x0, x1, [sp]",
                close_frame!(32, "br x16"),
                choose = sym $choose,
            )
        }
    };
}

const _: () = assert!(size_of::<SavedCall>() == 304);
