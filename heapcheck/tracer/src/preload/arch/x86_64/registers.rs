//! The registers that unwinding needs, and where a frame or a signal saves them.

/// The DWARF number of the stack pointer.
pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
/// The DWARF number of the frame pointer.
pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
/// The DWARF number of the return address.
pub const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;

/// The extensions that unwind tables use.
pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The most registers that a row of an unwind table describes.
pub const MOST_SAVED: usize = 17;

/// The offset of the interrupted code's stack pointer.
pub const SIGNAL_STACK_POINTER: usize = saved_by_signal(libc::REG_RSP);
/// The offset of the interrupted code's frame pointer.
pub const SIGNAL_FRAME_POINTER: usize = saved_by_signal(libc::REG_RBP);
/// The offset of the interrupted instruction's address.
pub const SIGNAL_INSTRUCTION: usize = saved_by_signal(libc::REG_RIP);

/// Returns where the kernel saves a register, from the stack pointer of a signal's trampoline.
const fn saved_by_signal(register: i32) -> usize {
    core::mem::offset_of!(libc::ucontext_t, uc_mcontext) + register as usize * 8
}

/// The offsets from a frame's CFA to its caller's saved registers. The return address is on top.
#[derive(Clone, Copy, Default)]
pub struct SavedAt {
    frame_pointer: i16,
}

impl SavedAt {
    pub fn new(frame_pointer: i64, return_address: i64) -> Option<Self> {
        Some(Self {
            frame_pointer: frame_pointer.try_into().ok().filter(|_| return_address == -8)?,
        })
    }

    /// Returns 0 if the caller's frame pointer is still in place.
    #[inline(always)]
    pub fn frame_pointer(self) -> isize {
        self.frame_pointer.into()
    }

    #[inline(always)]
    pub fn return_address(self) -> isize {
        -8
    }
}

/// Returns a saved return address, which has nothing else in it.
#[inline(always)]
pub fn plain_address(saved: usize) -> usize {
    saved
}

/// Returns false, since glibc's return from a signal's handler has an unwind table.
pub fn is_bare_trampoline(_code: impl FnOnce() -> Option<usize>) -> bool {
    false
}
