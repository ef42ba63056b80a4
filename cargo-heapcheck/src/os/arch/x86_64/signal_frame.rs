//! Lays out a call on the stack of a stopped thread, as if a signal's handler were to make it.
//!
//! The function returns into glibc's `rt_sigreturn`, and the kernel then restores every register.
//! So the thread finds its own way back, whether or not the command is still there.

use std::arch::x86_64::__cpuid_count;
use std::io;

use super::super::code::{Call, SystemCall};
use super::{RED_ZONE, Registers};
use crate::os::memory::Memory;
use crate::os::register_sets;

/// glibc's code for `rt_sigreturn`.
pub const RESTORER: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The length of the instruction `syscall`, and of one before it that loads a constant number.
const SYSCALL_BYTES: u64 = 2;
const NUMBERED_SYSCALL_BYTES: usize = 7;

/// The results with which the kernel marks a system call that it is going to make again.
const RESTARTING: [i64; 4] = [-512, -513, -514, -516];

/// The room for a `ucontext` and a `siginfo`, which the kernel checks is there.
const FRAME_BYTES: u64 = 448;

/// The layout of what `xsave` writes.
const SOFTWARE_BYTES: usize = 464;
const FEATURES: usize = 512;
const LEAST_EXTENDED_BYTES: usize = 576;
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];

/// Reads all floating-point and vector registers, as `xsave` writes them.
pub fn extended_state(thread: u32) -> io::Result<Vec<u8>> {
    const XSTATE: usize = 0x202;
    register_sets::read_bytes(thread, XSTATE)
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
        let extended = for_signal_frame(extended)?;
        let text = self.text.unwrap_or_default();
        let top = registers.rsp.checked_sub(RED_ZONE)?;
        let extended_at = top.checked_sub(extended.len() as u64)? & !63;
        let text_at = extended_at.checked_sub(text.len() as u64 + 1)? & !15;
        let second = text_at.checked_sub(FRAME_BYTES)?;
        let first = second.checked_sub(FRAME_BYTES + 16)?;

        // Without a system call's number, the kernel restarts none.
        let plain = Registers { orig_rax: u64::MAX, eflags: 0x202, ..*registers };
        let argument = if self.text.is_some() { text_at } else { 0 };
        let entering = Registers {
            rip: self.function,
            rsp: second - 8,
            rdi: argument,
            rsi: self.number,
            ..plain
        };
        let parts = [
            (first, &context(&entering, 0, u64::MAX)[..]),
            (second - 8, &self.restorer.to_ne_bytes()),
            (second, &context(registers, extended_at, blocked_signals)),
            (text_at, text),
            (extended_at, &extended),
        ];
        let mut bytes = vec![0; (top - first) as usize];
        for (address, part) in parts {
            bytes[(address - first) as usize..][..part.len()].copy_from_slice(part);
        }
        Some((Registers { rip: self.restorer, rsp: first, ..plain }, bytes))
    }
}

/// Returns a `ucontext`.
fn context(registers: &Registers, extended_at: u64, blocked_signals: u64) -> Vec<u8> {
    // It has extended state and a stack segment. The flags of its signal stack are invalid, so that
    // the kernel keeps the thread's own.
    let start = [0b111, 0, 0, 0x7f, 0];
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
    let Registers { rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, eflags, cs, ss, .. } = *registers;
    let general = [r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp];
    let rest = [rip, eflags, cs | ss << 48, 0, 0, 0, 0, extended_at];
    let words = [&start[..], &general, &rest, &[0; 8], &[blocked_signals]].concat();
    words.into_iter().flat_map(u64::to_ne_bytes).collect()
}

/// Marks extended state as a signal's frame has it. The kernel ignores one that claims to be larger
/// than the thread's own, so it ends with the last part that is in use.
fn for_signal_frame(state: &[u8]) -> Option<Vec<u8>> {
    let features = u64::from_ne_bytes(*state.get(FEATURES..)?.first_chunk()?);
    let ends = (2..64).filter(|part| features >> part & 1 == 1).map(|part| {
        #[allow(unsafe_code, unused_unsafe, reason = "the function is unsafe in Rust 1.88")]
        // SAFETY: every x86-64 processor has the instruction.
        let layout = unsafe { __cpuid_count(0xd, part) };
        (layout.ebx + layout.eax) as usize
    });
    let length = ends.fold(LEAST_EXTENDED_BYTES, usize::max);
    let mut marked = state.get(..length)?.to_vec();
    let features = features | 0b11;
    let software =
        [MAGIC[0], length as u32 + 4, features as u32, (features >> 32) as u32, length as u32];
    marked[SOFTWARE_BYTES..FEATURES].fill(0);
    marked[SOFTWARE_BYTES..][..20].copy_from_slice(software.map(u32::to_ne_bytes).as_flattened());
    marked.extend(MAGIC[1].to_ne_bytes());
    Some(marked)
}

/// Returns the system call that a thread is in.
pub fn system_call(registers: &Registers, _: &Memory) -> Option<SystemCall> {
    let number = registers.orig_rax as i64;
    let is_repeated = RESTARTING.contains(&(registers.rax as i64));
    (number >= 0).then_some(SystemCall { number, second_argument: registers.rsi, is_repeated })
}

/// Returns the number of that call from the code that makes it, if it is a constant there.
pub fn constant_number(registers: &Registers, memory: &Memory) -> Option<i64> {
    let mut code = [0; NUMBERED_SYSCALL_BYTES];
    memory.read(registers.rip - code.len() as u64, &mut code).ok()?;
    match code {
        [0xb8, low, high, 0, 0, 0x0f, 0x05] => Some(u16::from_le_bytes([low, high]).into()),
        _ => None,
    }
}

/// Returns the registers with which a thread makes that call again.
pub fn repeating_syscall(registers: &Registers, number: i64) -> Registers {
    Registers { rip: registers.rip - SYSCALL_BYTES, rax: number as u64, ..*registers }
}
