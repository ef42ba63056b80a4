//! Where a hook finds the frame that has called it.

/// The registers with which a hook was entered. A `Caller` is valid until that hook returns, and is
/// never stored beyond that.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    /// The address of the return address. Where a call pushes none, the entry point has done so.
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
