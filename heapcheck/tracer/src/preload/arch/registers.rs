//! The registers that unwinding needs, and where a hook or a signal finds them.

/// The DWARF number of the stack pointer.
pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
/// The DWARF number of the frame pointer.
pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
/// The DWARF number of the return address.
pub const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;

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

/// The registers with which a hook was entered. A `Caller` is valid until that hook returns, and is
/// never stored beyond that.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    /// The address of the return address.
    entry_stack_pointer: usize,
    pub frame_pointer: usize,
}

impl Caller {
    pub(super) fn new(entry_stack_pointer: usize, frame_pointer: usize) -> Self {
        Self { entry_stack_pointer, frame_pointer }
    }

    /// Returns the address at which the caller goes on after the hook.
    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: every `Caller` comes from an entry point whose hook is still running, so its
        // return address is still on the stack.
        unsafe { *(self.entry_stack_pointer as *const usize) }
    }

    /// Returns the caller's stack pointer as it will be once the hook has returned.
    #[inline(always)]
    pub fn stack_pointer(self) -> usize {
        self.entry_stack_pointer + 8
    }
}

/// A return address and the six callee-saved registers, as `saving_entry_point!` pushes them.
#[repr(C)]
pub struct SavedRegisters {
    others: [usize; 5],
    frame_pointer: usize,
    return_address: usize,
}

impl SavedRegisters {
    /// Returns the registers that unwinding starts from.
    pub fn caller(&self) -> Caller {
        Caller::new(&raw const self.return_address as usize, self.frame_pointer)
    }
}
