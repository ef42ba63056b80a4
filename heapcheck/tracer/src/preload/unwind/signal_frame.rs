//! Finds a signal's frame on the stack, without any state of the thread's.

use super::rule::{Cfa, UnwindRule};
use super::stack_reader::StackReader;
use super::step::Registers;
use crate::ledger::MAX_FRAMES;
use crate::preload::arch::Caller;

/// Returns whether unwinding from a hook's caller leads to a signal's trampoline.
#[cold]
#[inline(never)]
pub fn is_in_signal_handler(caller: Caller) -> bool {
    let (mut registers, mut reader) = (Registers::of(caller), StackReader::default());
    for _ in 0..MAX_FRAMES {
        let rule = UnwindRule::resolve(registers.return_address);
        if rule.cfa() == Cfa::Signal {
            return true;
        }
        match registers.caller(rule, &mut reader) {
            Some(outer) => registers = outer,
            None => break,
        }
    }
    false
}
