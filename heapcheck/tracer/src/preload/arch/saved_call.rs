//! The registers of a call that an entry point has saved on the stack.

use super::caller::Caller;

/// Saved registers, which end with a frame pointer and a return address.
#[repr(C)]
pub struct Saved<T> {
    pub(super) others: T,
    frame_pointer: usize,
    return_address: usize,
}

impl<T> Saved<T> {
    /// Returns the registers that unwinding starts from.
    pub fn caller(&self) -> Caller {
        Caller::new(&raw const self.return_address as usize, self.frame_pointer)
    }
}

/// What `forwarding_entry_point!` saves of a call whose first `N` arguments are in registers.
#[repr(C)]
pub struct Arguments<const N: usize> {
    registers: [usize; N],
    /// The number of vector arguments on x86-64, and the address for a large result on aarch64.
    hidden: usize,
    /// The index that `indexed_entry_point!` passed.
    index: usize,
    vectors: [usize; 16],
    results: [usize; 10],
}

impl<const N: usize> Saved<Arguments<N>> {
    pub fn index(&self) -> usize {
        self.others.index
    }

    /// Returns the argument `number`, from 0. Floating-point arguments are not counted.
    ///
    /// # Safety
    /// The function must have that argument.
    pub unsafe fn argument(&self, number: usize) -> usize {
        if let Some(&argument) = self.others.registers.get(number) {
            return argument;
        }
        let address = self.caller().stack_pointer() + (number - N) * 8;
        // SAFETY: the function has this argument, so its caller has put it on the stack.
        unsafe { *(address as *const usize) }
    }
}

/// Where `forwarding_entry_point!` passes a call on to.
#[repr(C)]
pub struct ForwardTarget {
    pub function: usize,
    /// The number of words of stack arguments to copy.
    pub stack_words: usize,
}
