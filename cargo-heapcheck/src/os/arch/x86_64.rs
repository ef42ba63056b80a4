//! Describes the registers and the ABI of x86-64.

pub use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters, UnwinderX86_64 as UnwindTables,
};
pub use object::elf::R_X86_64_RELATIVE as RELATIVE_RELOCATION;

/// The size of a page of memory, in bytes.
pub const PAGE: u64 = 4096;

/// The number of bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;

/// The `e_machine` field of an ELF file for this processor, as it is stored.
pub const ELF_MACHINE: [u8; 2] = 62u16.to_le_bytes();

/// The name that the `object` crate has for this processor.
pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

/// The layout of glibc's `struct pthread`, which a thread's thread pointer points to.
pub mod thread_descriptor {
    /// Its approximate size, in bytes.
    pub const SIZE: u64 = 2432;

    /// The offset of the pointer to the table of the thread's blocks of thread-locals.
    pub const DTV_OFFSET: u64 = 8;

    /// The offset of the stack canary, which is the same in all threads of a process.
    pub const CANARY_OFFSET: u64 = 40;

    /// The offset of the thread's id. The kernel clears it when the thread ends.
    pub const ID_OFFSET: u64 = 0x2d0;
}

/// The general registers of a stopped thread.
pub type Registers = libc::user_regs_struct;

/// The floating-point and vector registers of a stopped thread.
pub type VectorRegisters = libc::user_fpregs_struct;

/// The registers from which a thread's stack can be unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

impl Position {
    /// The mask that has `perf_event_open` put these registers in each sample.
    pub const PERF_MASK: u64 = 0b111 << 6;

    pub fn of(registers: &Registers) -> Self {
        Self {
            instruction: registers.rip,
            stack_pointer: registers.rsp,
            frame_pointer: registers.rbp,
        }
    }

    /// Reads the registers of [`Self::PERF_MASK`], in the order in which a sample has them.
    pub fn from_perf_sample(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let frame_pointer = words.next()?;
        let stack_pointer = words.next()?;
        let instruction = words.next()?;
        Some(Self { instruction, stack_pointer, frame_pointer })
    }

    /// Returns the position of a frame that unwinding has come to.
    pub fn unwound(instruction: u64, registers: &UnwindRegisters) -> Self {
        Self { instruction, stack_pointer: registers.sp(), frame_pointer: registers.bp() }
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

/// Returns the address of the thread's descriptor.
pub fn thread_pointer(registers: &Registers) -> u64 {
    registers.fs_base
}

/// Returns the values of the general registers that can hold a pointer to the heap.
pub fn general_words(registers: &Registers) -> Vec<u64> {
    let Registers { rax, rbx, rcx, rdx, rsi, rdi, rbp, .. } = *registers;
    let Registers { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *registers;
    vec![rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15]
}

/// Returns the contents of the vector registers, as words.
pub fn vector_words(registers: &VectorRegisters) -> Vec<u64> {
    let (halves, _) = registers.xmm_space.as_chunks();
    halves.iter().map(|&[low, high]| u64::from(low) | u64::from(high) << 32).collect()
}

/// Returns the number of the system call in which a thread has stopped.
pub fn syscall_number(registers: &Registers) -> i64 {
    registers.orig_rax as i64
}

/// Returns the result of the system call that a thread is leaving. An error is a negated `errno`.
pub fn syscall_result(registers: &Registers) -> i64 {
    registers.rax as i64
}

/// Returns the registers with another result for the system call that the thread is leaving.
pub fn with_syscall_result(registers: &Registers, result: i64) -> Registers {
    Registers { rax: result as u64, ..*registers }
}
