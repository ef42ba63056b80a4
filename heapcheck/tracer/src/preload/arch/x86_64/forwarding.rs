//! Entry points that pass on a call whose signature is unknown.

use super::super::saved_call::{Arguments, Saved};

/// The registers of a call, as [`forwarding_entry_point!`] saves them below its stack arguments.
pub type SavedCall = Saved<Arguments<6>>;

/// Exports a function that jumps to a [`forwarding_entry_point!`] with its index.
macro_rules! indexed_entry_point {
    ($name:expr, $index:expr, $forward:path) => {{
        #[cfg_attr(preload, unsafe(export_name = $name))]
        #[unsafe(naked)]
        unsafe extern "C" fn hook() {
            core::arch::naked_asm!("mov r11d, {index}", "jmp {forward}", index = const $index, forward = sym $forward)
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
                ".cfi_startproc",
                "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
                "mov rbp, rsp", ".cfi_def_cfa_register rbp",
                "sub rsp, 272",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx", "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8", "mov [rsp + 40], r9", "mov [rsp + 48], rax", "mov [rsp + 56], r11",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movups [rsp + 64 + 16 * \\n], xmm\\n", ".endr",
                "mov rdi, rsp",
                "call {before}",
                "mov r11, rax",
                // An even number of words keeps the stack aligned.
                "test dl, 1", "jz 2f", "push 0",
                "2:", "sub rdx, 1", "jb 3f", "push qword ptr [rbp + 16 + 8 * rdx]", "jmp 2b",
                "3:",
                "mov rdi, [rbp - 272]", "mov rsi, [rbp - 264]", "mov rdx, [rbp - 256]", "mov rcx, [rbp - 248]",
                "mov r8, [rbp - 240]", "mov r9, [rbp - 232]", "mov rax, [rbp - 224]",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movups xmm\\n, [rbp - 208 + 16 * \\n]", ".endr",
                "call r11",
                "mov [rbp - 48], rax", "mov [rbp - 40], rdx", "movups [rbp - 32], xmm0", "movups [rbp - 16], xmm1",
                "lea rdi, [rbp - 272]", "mov rsi, rax",
                "call {after}",
                "mov rax, [rbp - 48]", "mov rdx, [rbp - 40]", "movups xmm0, [rbp - 32]", "movups xmm1, [rbp - 16]",
                "leave", ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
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
                "mov rdx, [rsp]", "push rdi", "push rsi", "push rsi",
                "call {choose}",
                "pop rsi", "pop rsi", "pop rdi",
                "jmp rax",
                choose = sym $choose,
            )
        }
    };
}

const _: () = assert!(size_of::<SavedCall>() == 272 + 16);
