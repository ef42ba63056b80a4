//! The instructions that send a call of one of the program's functions through the tracer first.

/// The first bytes of a function, which can be replaced in one step.
pub type Head = u16;

/// A jump to itself. It keeps other threads out while the bytes behind it change.
pub const SPIN: Head = 0xfeeb;

/// Returns code that jumps to `stand_in`, and tells a [`detour_entry_point!`] the function.
pub fn detour_to(function: usize, stand_in: usize) -> [u64; 4] {
    // mov rax, [the third word]; jmp [the fourth]
    [0xff00_0000_0905_8b48, 0xcccc_cc00_0000_0b25, function as u64, stand_in as u64]
}

/// Defines what a detour leads to. That calls `$hook(function)`, which must put the function's own
/// bytes back, and then enters the function with its integer arguments as they were.
macro_rules! detour_entry_point {
    ($symbol:ident, $hook:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                ".cfi_startproc",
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
