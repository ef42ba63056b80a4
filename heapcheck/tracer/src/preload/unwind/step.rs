//! Goes from a frame to its caller, and says which words of the stack that depended on.

use super::readable::Readable;
use super::rule::{Base, Rule};
use crate::preload::arch::{self, Caller};

/// A frame's registers at the moment when its callee returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Registers {
    pub stack_pointer: usize,
    pub return_address: usize,
    pub frame_pointer: usize,
}

/// A word of the stack, and what it held.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Word {
    pub address: usize,
    pub value: usize,
}

impl Registers {
    #[inline(always)]
    pub fn of(caller: Caller) -> Self {
        Self {
            stack_pointer: caller.stack_pointer(),
            return_address: caller.return_address(),
            frame_pointer: caller.frame_pointer,
        }
    }

    #[inline(always)]
    pub fn caller(self, rule: Rule, stack: &mut Readable) -> Option<Self> {
        let register = match rule.base() {
            Base::StackPointer => self.stack_pointer,
            Base::FramePointer => self.frame_pointer,
            _ => return self.unusual_caller(rule, stack),
        };
        let base = register.wrapping_add_signed(rule.offset());
        if base <= self.stack_pointer {
            return None;
        }
        let frame_pointer = match rule.saved_frame_pointer {
            0 => self.frame_pointer,
            offset => stack.word(base.wrapping_add_signed(offset.into()))?,
        };
        let return_address = stack.word(base - 8)?;
        (return_address != 0).then_some(Self { stack_pointer: base, return_address, frame_pointer })
    }

    #[cold]
    #[inline(never)]
    fn unusual_caller(self, rule: Rule, stack: &mut Readable) -> Option<Self> {
        let [base_at, frame_pointer_at] = self.unusual_places(rule)?;
        let stack_pointer = stack.word(base_at)?;
        let return_address = match rule.base() {
            // An interrupted instruction has not run: one past it stands for a return address.
            Base::Signal => {
                stack.word(self.stack_pointer + arch::SIGNAL_INSTRUCTION)?.wrapping_add(1)
            }
            _ => stack.word(stack_pointer.wrapping_sub(8))?,
        };
        let frame_pointer = stack.word(frame_pointer_at)?;
        (return_address != 0).then_some(Self { stack_pointer, return_address, frame_pointer })
    }

    /// Where the caller's stack pointer and frame pointer are stored.
    fn unusual_places(self, rule: Rule) -> Option<[usize; 2]> {
        match rule.base() {
            Base::Stored => {
                Some([self.frame_pointer.wrapping_add_signed(rule.offset()), self.frame_pointer])
            }
            Base::Signal => Some([
                self.stack_pointer + arch::SIGNAL_STACK_POINTER,
                self.stack_pointer + arch::SIGNAL_FRAME_POINTER,
            ]),
            _ => None,
        }
    }

    /// Gives the up to three words that must be unchanged for this frame to have `caller` again,
    /// the one that is safe to read first coming last. Returns whether this frame's own frame
    /// pointer must be unchanged too.
    #[inline(always)]
    pub fn depends_on(
        self,
        rule: Rule,
        caller: Self,
        caller_needs_frame_pointer: bool,
        mut note: impl FnMut(Word),
    ) -> bool {
        let mut word = |address, value| note(Word { address, value });
        if let Base::StackPointer | Base::FramePointer = rule.base() {
            word(caller.stack_pointer - 8, caller.return_address);
            let saved = rule.saved_frame_pointer;
            if saved != 0 && caller_needs_frame_pointer {
                word(caller.stack_pointer.wrapping_add_signed(saved.into()), caller.frame_pointer);
            }
            return rule.base() == Base::FramePointer || (saved == 0 && caller_needs_frame_pointer);
        }
        if let Some([base_at, frame_pointer_at]) = self.unusual_places(rule) {
            match rule.base() {
                Base::Signal => word(
                    self.stack_pointer + arch::SIGNAL_INSTRUCTION,
                    caller.return_address.wrapping_sub(1),
                ),
                _ => word(caller.stack_pointer - 8, caller.return_address),
            }
            word(frame_pointer_at, caller.frame_pointer);
            word(base_at, caller.stack_pointer);
        }
        rule.base() == Base::Stored
    }
}
