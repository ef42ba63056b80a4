//! Goes from a frame to its caller, and says which words of the stack that depended on.

use super::rule::{Cfa, UnwindRule};
use super::stack_reader::StackReader;
use crate::preload::arch::{self, Caller};

/// A frame's registers at the moment when its callee returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Registers {
    pub stack_pointer: usize,
    pub return_address: usize,
    pub frame_pointer: usize,
}

/// A word of the stack, and what it held, less any signature.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct StackWord {
    pub address: usize,
    pub value: usize,
}

/// All that unwinding a stack depended on, besides its innermost stack pointer and return address.
#[derive(Clone, Copy)]
pub struct UnwindInputs<'a> {
    pub words: &'a [StackWord],
    /// Whether the innermost frame pointer mattered.
    pub needs_frame_pointer: bool,
}

/// The addresses at which a frame has stored its caller's registers.
struct StoredAt {
    stack_pointer: usize,
    frame_pointer: usize,
}

impl Registers {
    /// Returns the registers of the frame that called a hook.
    #[inline(always)]
    pub fn of(caller: Caller) -> Self {
        Self {
            stack_pointer: caller.stack_pointer(),
            return_address: caller.return_address(),
            frame_pointer: caller.frame_pointer,
        }
    }

    /// Unwinds one frame, and returns its caller's registers.
    #[inline(always)]
    pub fn caller(self, rule: UnwindRule, stack: &mut StackReader) -> Option<Self> {
        let register = match rule.cfa() {
            Cfa::StackPointer => self.stack_pointer,
            Cfa::FramePointer => self.frame_pointer,
            _ => return self.unusual_caller(rule, stack),
        };
        let cfa = register.wrapping_add_signed(rule.offset());
        if cfa <= self.stack_pointer {
            return None;
        }
        let frame_pointer = match rule.saved.frame_pointer() {
            0 => self.frame_pointer,
            offset => stack.word(cfa.wrapping_add_signed(offset))?,
        };
        let return_address = arch::plain_address(stack.word(rule.return_slot(cfa))?);
        (return_address != 0).then_some(Self { stack_pointer: cfa, return_address, frame_pointer })
    }

    /// Unwinds a frame whose CFA is not a register plus an offset.
    #[cold]
    #[inline(never)]
    fn unusual_caller(self, rule: UnwindRule, stack: &mut StackReader) -> Option<Self> {
        let stored_at = self.stored_at(rule)?;
        let stack_pointer = stack.word(stored_at.stack_pointer)?;
        let return_address = match rule.cfa() {
            // An interrupted instruction has not run: one past it stands for a return address.
            Cfa::Signal => {
                stack.word(self.stack_pointer + arch::SIGNAL_INSTRUCTION)?.wrapping_add(1)
            }
            _ => arch::plain_address(stack.word(rule.return_slot(stack_pointer))?),
        };
        let frame_pointer = stack.word(stored_at.frame_pointer)?;
        (return_address != 0).then_some(Self { stack_pointer, return_address, frame_pointer })
    }

    /// Returns where the caller's registers are, for the rules that load the stack pointer from
    /// memory.
    fn stored_at(self, rule: UnwindRule) -> Option<StoredAt> {
        match rule.cfa() {
            Cfa::Stored => Some(StoredAt {
                stack_pointer: self.frame_pointer.wrapping_add_signed(rule.offset()),
                frame_pointer: self.frame_pointer,
            }),
            Cfa::Signal => Some(StoredAt {
                stack_pointer: self.stack_pointer + arch::SIGNAL_STACK_POINTER,
                frame_pointer: self.stack_pointer + arch::SIGNAL_FRAME_POINTER,
            }),
            _ => None,
        }
    }

    /// Passes to `note` the words, three at most, that must be unchanged for this frame to have
    /// `caller` again. The one that is safe to read first comes last. Returns whether this frame's
    /// own frame pointer must be unchanged too.
    #[inline(always)]
    pub fn depends_on(
        self,
        rule: UnwindRule,
        caller: Self,
        caller_needs_frame_pointer: bool,
        mut note: impl FnMut(StackWord),
    ) -> bool {
        let mut word = |address, value| note(StackWord { address, value });
        if let Cfa::StackPointer | Cfa::FramePointer = rule.cfa() {
            word(rule.return_slot(caller.stack_pointer), caller.return_address);
            let saved = rule.saved.frame_pointer();
            if saved != 0 && caller_needs_frame_pointer {
                word(caller.stack_pointer.wrapping_add_signed(saved), caller.frame_pointer);
            }
            return rule.cfa() == Cfa::FramePointer || (saved == 0 && caller_needs_frame_pointer);
        }
        if let Some(stored_at) = self.stored_at(rule) {
            match rule.cfa() {
                Cfa::Signal => word(
                    self.stack_pointer + arch::SIGNAL_INSTRUCTION,
                    caller.return_address.wrapping_sub(1),
                ),
                _ => word(rule.return_slot(caller.stack_pointer), caller.return_address),
            }
            word(stored_at.frame_pointer, caller.frame_pointer);
            word(stored_at.stack_pointer, caller.stack_pointer);
        }
        rule.cfa() == Cfa::Stored
    }
}
