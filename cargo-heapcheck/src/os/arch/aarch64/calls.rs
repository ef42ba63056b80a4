//! Reads calls from the registers of a stopped thread, by the conventions of Linux on aarch64.

use super::registers::{Registers, SYSCALL_INSTRUCTION};

/// The values of the first registers that pass integer arguments, in the order of the arguments.
pub type Arguments = [u64; 6];

/// `brk #0`.
pub const TRAP: [u8; 4] = 0xd420_0000_u32.to_ne_bytes();
pub const SYSCALL: [u8; 4] = SYSCALL_INSTRUCTION.to_ne_bytes();

/// The bit of the processor's state that is set in 32-bit code.
const IS_32_BIT: u64 = 0x10;

/// Returns the arguments of a function at its first instruction.
pub fn function_arguments(registers: &Registers) -> Arguments {
    std::array::from_fn(|index| registers.general.regs[index])
}

/// Returns where a function at its first instruction will return to.
pub fn return_address(
    registers: &Registers,
    _read_word: impl FnOnce(u64) -> Option<u64>,
) -> Option<u64> {
    Some(registers.general.regs[30])
}

/// Returns the stack pointer with which such a function will return.
pub fn stack_pointer_after_return(registers: &Registers) -> u64 {
    registers.general.sp
}

/// Returns the arguments of a system call that a thread is entering.
pub fn syscall_arguments(registers: &Registers) -> Arguments {
    function_arguments(registers)
}

pub fn syscall_number(registers: &Registers) -> u64 {
    registers.system_call as u64
}

/// Returns the raw result of a system call, in which an error is a negated `errno`.
pub fn syscall_result(registers: &Registers) -> u64 {
    registers.general.regs[0]
}

/// Tells whether the thread runs 64-bit code. Other code has its own numbers for system calls.
pub fn is_64_bit(registers: &Registers) -> bool {
    registers.general.pstate & IS_32_BIT == 0
}

/// Tells whether the thread or process that a thread has just started shares its memory.
/// `read_word` reads from that memory.
pub fn child_shares_memory(
    registers: &Registers,
    read_word: impl FnOnce(u64) -> Option<u64>,
) -> bool {
    let first = registers.general.regs[0];
    let flags = match registers.system_call.into() {
        libc::SYS_clone => first,
        libc::SYS_clone3 => read_word(first).unwrap_or(0),
        _ => return false,
    };
    flags & libc::CLONE_VM as u64 != 0
}

/// Returns the registers of a thread that has hit a breakpoint, as they were just before that.
pub fn before_breakpoint(registers: &Registers) -> Registers {
    *registers
}
