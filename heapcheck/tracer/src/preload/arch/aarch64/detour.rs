//! The instructions that send a call of one of the program's functions through the tracer first.

/// The first bytes of a function, which can be replaced in one step.
pub type Head = u32;

/// A jump to itself. It keeps other threads out while the bytes behind it change.
pub const SPIN: Head = 0x1400_0000;

/// Returns code that jumps to `stand_in`, and tells a [`detour_entry_point!`] the function.
pub fn detour_to(function: usize, stand_in: usize) -> [u64; 4] {
    // ldr x17, [the third word]; ldr x16, [the fourth]; br x16
    [0x5800_00b0_5800_0091, 0xd61f_0200, function as u64, stand_in as u64]
}

/// Defines what a detour leads to. That calls `$hook(function)`, which must put the function's own
/// bytes back, and then enters the function with its integer arguments as they were.
macro_rules! detour_entry_point {
    ($symbol:ident, $hook:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                open_frame!(96),
                "stp x0, x1, [sp]", "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]",
                "stp x6, x7, [sp, #48]", "stp x8, x17, [sp, #64]",
                "mov x0, x17",
                "bl {hook}",
                "ldp x0, x1, [sp]", "ldp x2, x3, [sp, #16]", "ldp x4, x5, [sp, #32]",
                "ldp x6, x7, [sp, #48]", "ldp x8, x17, [sp, #64]",
                close_frame!(96, "br x17"),
                hook = sym $hook,
            )
        }
    };
}
