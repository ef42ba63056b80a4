//! Where a thread is.

/// The registers from which a thread's stack can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// The return address that a function has not saved yet, where a call puts it in a register.
    pub link_register: u64,
}
