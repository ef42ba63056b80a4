//! The instructions that send every call of an allocator's function to the tracer.

use core::mem::offset_of;

use super::super::caller::Caller;
use crate::patch::{Patch, STUB_BYTES};

/// The farthest that an island may be from either end of its module, for jumps to reach.
pub const ISLAND_REACH: usize = 1 << 30;

/// A [`Caller`] as a stub passes it: in two vector registers, since the others have arguments.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entered(f64, f64);

impl Entered {
    #[inline(always)]
    pub fn caller(self) -> Caller {
        Caller::new(self.0.to_bits() as usize, self.1.to_bits() as usize)
    }
}

/// What a stub jumps to, with the function's own arguments first.
pub type PatchHook =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, &Patch, Entered) -> usize;

/// Returns the code for a patch's stub.
pub fn stub_for(hook: PatchHook) -> [u8; STUB_BYTES] {
    let to_patch = -(offset_of!(Patch, stub) as i32 + 7);
    let mut code = [0; STUB_BYTES];
    // lea r9, [the patch]
    code[..3].copy_from_slice(&[0x4c, 0x8d, 0x0d]);
    code[3..7].copy_from_slice(&to_patch.to_ne_bytes());
    // movq xmm0, rsp; movq xmm1, rbp
    code[7..17].copy_from_slice(&[0x66, 0x48, 0x0f, 0x6e, 0xc4, 0x66, 0x48, 0x0f, 0x6e, 0xcd]);
    // jmp [the last word]
    code[17..23].copy_from_slice(&[0xff, 0x25, 1, 0, 0, 0]);
    code[24..].copy_from_slice(&(hook as usize).to_ne_bytes());
    code
}
