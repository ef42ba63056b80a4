//! Reads calls from the registers of a stopped thread, by the conventions of Linux on x86-64.

use super::registers::Registers;

/// The values of the registers that pass integer arguments, in the order of the arguments.
pub type Arguments = [u64; 6];

pub const TRAP: [u8; 1] = [0xcc];
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];

const CODE_SEGMENT_OF_64_BIT_CODE: u64 = 0x33;

/// Returns the arguments of a function at its first instruction.
pub fn function_arguments(registers: &Registers) -> Arguments {
    [registers.rdi, registers.rsi, registers.rdx, registers.rcx, registers.r8, registers.r9]
}

/// Returns where a function at its first instruction will return to.
pub fn return_address(
    registers: &Registers,
    read_word: impl FnOnce(u64) -> Option<u64>,
) -> Option<u64> {
    read_word(registers.rsp)
}

/// Returns the stack pointer with which such a function will return.
pub fn stack_pointer_after_return(registers: &Registers) -> u64 {
    registers.rsp.wrapping_add(8)
}

/// Returns the arguments of a system call that a thread is entering.
pub fn syscall_arguments(registers: &Registers) -> Arguments {
    [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9]
}

pub fn syscall_number(registers: &Registers) -> u64 {
    registers.orig_rax
}

/// Returns the raw result of a system call, in which an error is a negated `errno`.
pub fn syscall_result(registers: &Registers) -> u64 {
    registers.rax
}

/// Tells whether the thread runs 64-bit code. Other code has its own numbers for system calls.
pub fn is_64_bit(registers: &Registers) -> bool {
    registers.cs == CODE_SEGMENT_OF_64_BIT_CODE
}

/// Tells whether the thread or process that a thread has just started shares its memory.
/// `read_word` reads from that memory.
pub fn child_shares_memory(
    registers: &Registers,
    read_word: impl FnOnce(u64) -> Option<u64>,
) -> bool {
    let flags = match registers.orig_rax as i64 {
        libc::SYS_clone => registers.rdi,
        libc::SYS_clone3 => read_word(registers.rdi).unwrap_or(0),
        libc::SYS_vfork => return true,
        _ => return false,
    };
    flags & libc::CLONE_VM as u64 != 0
}

/// Returns the registers of a thread that has hit a breakpoint, as they were just before that.
pub fn before_breakpoint(registers: &Registers) -> Registers {
    Registers { rip: registers.rip.wrapping_sub(1), ..*registers }
}
