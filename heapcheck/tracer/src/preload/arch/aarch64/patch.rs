//! The instructions that send every call of an allocator's function to the tracer.

use core::mem::offset_of;

use super::super::caller::Caller;
use crate::patch::{Patch, STUB_BYTES};

/// The farthest that an island may be from either end of its module, for jumps to reach.
pub const ISLAND_REACH: usize = 64 << 20;

/// A [`Caller`] as a stub passes it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Entered(Caller);

impl Entered {
    #[inline(always)]
    pub fn caller(self) -> Caller {
        self.0
    }
}

/// What a stub leads to, with the function's own arguments first.
pub type PatchHook =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, &Patch, Entered) -> usize;

/// Returns the code for a patch's stub.
pub fn stub_for(hook: PatchHook) -> [u8; STUB_BYTES] {
    let to_patch = -(offset_of!(Patch, stub) as i32) as u32;
    // adr x5, [the patch]; ldr x16, [the hook]; ldr x17, [`enter`]; br x17
    let instructions =
        [0x1000_0005 | (to_patch >> 2 & 0x7_ffff) << 5, 0x5800_0070, 0x5800_0091, 0xd61f_0220];
    let mut code = [0; STUB_BYTES];
    code[..16].copy_from_slice(instructions.map(u32::to_ne_bytes).as_flattened());
    code[16..24].copy_from_slice(&(hook as usize).to_ne_bytes());
    code[24..].copy_from_slice(&(enter as *const () as usize).to_ne_bytes());
    code
}

/// Calls the hook in x16. The patched function may have signed its return address by now.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    core::arch::naked_asm!(
        "hint #7", // xpaclri
        open_frame!(16),
        "add x6, sp, #8",
        "mov x7, x29",
        "blr x16",
        close_frame!(16, "ret"),
    )
}
