//! Lays out a call on the stack of a stopped thread, as if a signal's handler were to make it.
//!
//! The function returns into the kernel's `rt_sigreturn`, which then restores every register. So the
//! thread finds its own way back, whether or not the command is still there.

use std::io;

use super::super::code::{Call, SystemCall};
use super::registers::{Registers, SYSCALL_INSTRUCTION};
use crate::os::memory::{Memory, words};
use crate::os::register_sets::{self, FLOATING_POINT};

/// The vDSO's code for `rt_sigreturn`.
pub const RESTORER: [u8; 8] = 0xd400_0001_d280_1168_u64.to_ne_bytes();

/// A frame has a `siginfo`, the start of a `ucontext`, and room for records of further registers.
const SIGINFO_WORDS: usize = 16;
const RECORDS_AT: usize = 592;
const FRAME_BYTES: usize = RECORDS_AT + 4096;

/// The first words of two records.
const FLOATING_POINT_MAGIC: u64 = 0x4650_8001;
const SCALABLE_MAGIC: u64 = 0x5356_4501;

/// The sets of the scalable vector registers, and of the guarded control stack.
const SCALABLE: usize = 0x405;
const GUARDED_STACK: usize = 0x410;

/// The bits of the processor's state that say which kind of jump has led to an instruction.
const BRANCH_TYPE: u64 = 0b11 << 10;

/// Reads the vector registers, as the records of a signal's frame.
pub fn extended_state(thread: u32) -> io::Result<Vec<u8>> {
    if register_sets::read(thread, GUARDED_STACK)
        .is_ok_and(|[features]: [u64; 1]| features & 1 == 1)
    {
        return Err(io::Error::other("it has a guarded control stack"));
    }
    let plain: [u64; 66] = register_sets::read(thread, FLOATING_POINT)?;
    let mut records = [&[FLOATING_POINT_MAGIC | 528 << 32, plain[64]], &plain[..64]].concat();
    // A processor may lack these, and a thread loses them with each system call.
    let scalable =
        Vec::from_iter(words(&register_sets::read_bytes(thread, SCALABLE).unwrap_or_default()));
    if let [_, format, contents @ ..] = &scalable[..]
        && format >> 32 & 1 == 1
    {
        let length = format & 0xffff;
        // There are 32 vectors, and 17 predicates with a bit for each of their bytes.
        let bytes = (32 * length + 17 * length / 8).next_multiple_of(16);
        records.extend([SCALABLE_MAGIC | (16 + bytes) << 32, length]);
        records.extend(contents.iter().take(bytes as usize / 8));
    }
    Ok(records.into_iter().flat_map(u64::to_ne_bytes).collect())
}

impl Call<'_> {
    /// Returns the registers that begin the call, and the bytes that belong at their stack pointer.
    /// A first frame blocks all signals and enters the function, and a second leads back.
    pub fn frames(
        &self,
        registers: &Registers,
        extended: &[u8],
        blocked_signals: u64,
    ) -> Option<(Registers, Vec<u8>)> {
        let (own, text) = (registers.general, self.text.unwrap_or_default());
        let text_at = own.sp.checked_sub(text.len() as u64 + 1)? & !15;
        let second = text_at.checked_sub(FRAME_BYTES as u64)?;
        let first = second.checked_sub(FRAME_BYTES as u64)?;

        let plain = libc::user_regs_struct { pstate: own.pstate & !BRANCH_TYPE, ..own };
        let mut entering = libc::user_regs_struct { pc: self.function, sp: second, ..plain };
        entering.regs[0] = if self.text.is_some() { text_at } else { 0 };
        entering.regs[1] = self.number;
        entering.regs[30] = self.restorer;
        let frames =
            [frame(&entering, extended, u64::MAX)?, frame(&own, extended, blocked_signals)?];
        let mut beginning = *registers;
        beginning.general = libc::user_regs_struct { pc: self.restorer, sp: first, ..plain };
        Some((beginning, [&frames.concat(), text, &[0]].concat()))
    }
}

/// Returns a signal's frame, unless the vectors are too long for a plain one.
fn frame(
    general: &libc::user_regs_struct,
    records: &[u8],
    blocked_signals: u64,
) -> Option<Vec<u8>> {
    // The flags of its signal stack are invalid, so that the kernel keeps the thread's own.
    let start = [0, 0, 0, 0x7f, 0, blocked_signals];
    let rest = [general.sp, general.pc, general.pstate];
    let context = [&[0; SIGINFO_WORDS][..], &start, &[0; 17], &general.regs, &rest].concat();
    let mut bytes = Vec::from_iter(context.into_iter().flat_map(u64::to_ne_bytes));
    bytes.resize(FRAME_BYTES, 0);
    // Zeroes end the records.
    bytes[RECORDS_AT..FRAME_BYTES - 16].get_mut(..records.len())?.copy_from_slice(records);
    Some(bytes)
}

fn instruction_at(address: u64, memory: &Memory) -> Option<u32> {
    let mut bytes = [0; 4];
    memory.read(address, &mut bytes).ok().map(|()| u32::from_ne_bytes(bytes))
}

/// Returns the system call that a thread is in. The kernel has already moved one that it is going to
/// repeat back to its instruction.
pub fn system_call(Registers { general, .. }: &Registers, memory: &Memory) -> Option<SystemCall> {
    let is_call = |address| instruction_at(address, memory) == Some(SYSCALL_INSTRUCTION);
    let is_repeated = is_call(general.pc);
    (is_repeated || is_call(general.pc.wrapping_sub(4))).then_some(SystemCall {
        number: general.regs[8] as i64,
        second_argument: general.regs[1],
        is_repeated,
    })
}

/// Returns the number of that call from the code that makes it, if it is a constant there.
pub fn constant_number(registers: &Registers, memory: &Memory) -> Option<i64> {
    const MOVE_TO_X8: u32 = 0xd280_0008;
    let before = instruction_at(registers.general.pc.wrapping_sub(4), memory)?;
    (before & 0xffe0_001f == MOVE_TO_X8).then_some((before >> 5 & 0xffff).into())
}

/// Returns the registers with which a thread makes that call again.
pub fn repeating_syscall(registers: &Registers, number: i64) -> Registers {
    let mut repeating = *registers;
    repeating.general.regs[8] = number as u64;
    repeating
}
