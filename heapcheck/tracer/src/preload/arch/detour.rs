//! The instructions that send a call of one of the program's functions through the tracer first.

/// The number of bytes that a detour overwrites at the start of a function.
pub const DETOUR_BYTES: usize = 14;

/// A jump to itself. It keeps other threads out while the bytes behind it change.
pub const SPIN: [u8; 2] = [0xeb, 0xfe];

/// Returns a call of `stand_in`, which must be a [`detour_entry_point!`].
pub fn detour_to(stand_in: usize) -> [u8; DETOUR_BYTES] {
    let mut code = [0xff, 0x15, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    code[6..].copy_from_slice(&stand_in.to_ne_bytes());
    code
}

/// Returns a jump to a function that takes the place of the overwritten one.
pub fn jump_to(replacement: usize) -> [u8; DETOUR_BYTES] {
    let mut code = detour_to(replacement);
    code[1] = 0x25;
    code
}

/// Defines what a detour calls. That calls `$hook(function)`, which must put the function's own
/// bytes back, and then enters the function with its integer arguments as they were.
macro_rules! detour_entry_point {
    ($symbol:ident, $hook:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "pop rax", "sub rax, 6",
                "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push rax",
                ".cfi_adjust_cfa_offset 56",
                "mov rdi, rax",
                "call {hook}",
                "pop rax", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
                ".cfi_adjust_cfa_offset -56",
                "jmp rax",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}
