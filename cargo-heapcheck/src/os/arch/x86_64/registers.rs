//! Reads and changes the registers of a stopped thread.

use std::io;

use framehop::x86_64::UnwindRegsX86_64 as UnwindRegisters;

use super::super::position::Position;
use crate::os::register_sets::{self, FLOATING_POINT, GENERAL};

/// The general registers of a stopped thread.
pub type Registers = libc::user_regs_struct;

pub fn registers(thread: u32) -> io::Result<Registers> {
    register_sets::read(thread, GENERAL)
}

pub fn set_registers(thread: u32, registers: &Registers) -> io::Result<()> {
    register_sets::write(thread, GENERAL, *registers)
}

impl Position {
    /// The mask that has `perf_event_open` put these registers in each sample.
    pub const PERF_MASK: u64 = 0b111 << 6;

    pub fn of(registers: &Registers) -> Self {
        Self {
            instruction: registers.rip,
            stack_pointer: registers.rsp,
            frame_pointer: registers.rbp,
            link_register: 0,
        }
    }

    /// Reads the registers of [`Self::PERF_MASK`], in the order in which a sample has them.
    pub fn from_perf_sample(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let frame_pointer = words.next()?;
        let stack_pointer = words.next()?;
        let instruction = words.next()?;
        Some(Self { instruction, stack_pointer, frame_pointer, link_register: 0 })
    }

    /// Returns the position of a frame that unwinding has come to.
    pub fn unwound(instruction: u64, registers: &UnwindRegisters) -> Self {
        Self {
            instruction,
            stack_pointer: registers.sp(),
            frame_pointer: registers.bp(),
            link_register: 0,
        }
    }

    /// Returns the value of a register by its number in DWARF, if it is one of these.
    pub fn dwarf_register(self, register: gimli::Register) -> Option<u64> {
        match register {
            gimli::X86_64::RBP => Some(self.frame_pointer),
            gimli::X86_64::RSP => Some(self.stack_pointer),
            _ => None,
        }
    }

    pub fn unwind_registers(self) -> UnwindRegisters {
        UnwindRegisters::new(self.instruction, self.stack_pointer, self.frame_pointer)
    }
}

pub fn thread_pointer(registers: &Registers) -> u64 {
    registers.fs_base
}

/// Returns the words in the registers that can hold a pointer to the heap. Code also copies pointers
/// through the vector registers.
pub fn words(thread: u32, registers: &Registers) -> io::Result<Vec<u64>> {
    let Registers { rax, rbx, rcx, rdx, rsi, rdi, rbp, .. } = *registers;
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
    let general = [rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15];
    let floating: [u64; 64] = register_sets::read(thread, FLOATING_POINT)?;
    Ok([&general, &floating[20..52]].concat())
}

/// Does nothing, since a stopped thread's registers have all that its system call needs.
pub fn before_interrupting(_thread: u32) {}

/// Has a thread make a system call again that has just failed with `EINTR`, if it is one of `calls`.
pub fn repeat_interrupted(thread: u32, registers: &Registers, calls: &[i64]) -> io::Result<()> {
    /// The kernel's own code for "start the call again, unless a signal handler runs".
    const ERESTARTNOHAND: i64 = -514;
    if registers.rax as i64 == -i64::from(libc::EINTR)
        && calls.contains(&(registers.orig_rax as i64))
    {
        set_registers(thread, &Registers { rax: ERESTARTNOHAND as u64, ..*registers })?;
    }
    Ok(())
}
