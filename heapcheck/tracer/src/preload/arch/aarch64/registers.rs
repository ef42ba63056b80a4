//! The registers that unwinding needs, and where a frame or a signal saves them.

use core::arch::asm;
use core::mem::offset_of;

/// The DWARF number of the stack pointer.
pub const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
/// The DWARF number of the frame pointer.
pub const FRAME_POINTER: gimli::Register = gimli::AArch64::X29;
/// The DWARF number of the return address.
pub const RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;

/// The extensions that unwind tables use, for pointer authentication.
pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// The most registers that a row of an unwind table describes.
pub const MOST_SAVED: usize = 24;

const CONTEXT: usize = size_of::<libc::siginfo_t>() + offset_of!(libc::ucontext_t, uc_mcontext);

/// The offset of the interrupted code's stack pointer, from that of a signal's trampoline.
pub const SIGNAL_STACK_POINTER: usize = CONTEXT + offset_of!(libc::mcontext_t, sp);
/// The offset of the interrupted code's frame pointer.
pub const SIGNAL_FRAME_POINTER: usize = CONTEXT + offset_of!(libc::mcontext_t, regs) + 29 * 8;
/// The offset of the interrupted instruction's address.
pub const SIGNAL_INSTRUCTION: usize = CONTEXT + offset_of!(libc::mcontext_t, pc);

/// The offsets from a frame's CFA to its caller's saved registers, which lie anywhere in it.
#[derive(Clone, Copy, Default)]
pub struct SavedAt {
    frame_pointer: i32,
    return_address: i32,
}

impl SavedAt {
    pub fn new(frame_pointer: i64, return_address: i64) -> Option<Self> {
        Some(Self {
            frame_pointer: frame_pointer.try_into().ok()?,
            return_address: return_address.try_into().ok()?,
        })
    }

    /// Returns 0 if the caller's frame pointer is still in place.
    #[inline(always)]
    pub fn frame_pointer(self) -> isize {
        self.frame_pointer as isize
    }

    #[inline(always)]
    pub fn return_address(self) -> isize {
        self.return_address as isize
    }
}

/// Returns a saved return address without the signature that pointer authentication has put in it.
#[inline(always)]
pub fn plain_address(saved: usize) -> usize {
    let plain;
    // SAFETY: `xpaclri` changes only that register, and does nothing on an older processor.
    unsafe {
        asm!("hint #7", inout("x30") saved => plain, options(nostack, nomem, pure, preserves_flags))
    };
    plain
}

/// Whether code is the kernel's return from a signal's handler, which has no unwind table.
pub fn is_bare_trampoline(code: impl FnOnce() -> Option<usize>) -> bool {
    // mov x8, #139; svc #0
    code() == Some(0xd400_0001_d280_1168)
}
