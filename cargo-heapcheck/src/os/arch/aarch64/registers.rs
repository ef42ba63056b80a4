//! Reads and changes the registers of a stopped thread.

use std::io;

use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64 as UnwindRegisters};

use super::super::position::Position;
use crate::os::register_sets::{self, FLOATING_POINT, GENERAL};

/// Two more sets of registers.
const THREAD_POINTER: usize = 0x401;
#[cfg(feature = "probe")]
const SYSTEM_CALL: usize = 0x404;

pub(super) const SYSCALL_INSTRUCTION: u32 = 0xd400_0001;

/// The registers of a stopped thread, apart from its vectors.
#[derive(Clone, Copy)]
pub struct Registers {
    pub(super) general: libc::user_regs_struct,
    thread_pointer: u64,
    /// The number of its system call. The kernel has forgotten it at a stop for a signal.
    #[cfg(feature = "probe")]
    pub(super) system_call: i32,
}

pub fn registers(thread: u32) -> io::Result<Registers> {
    let [thread_pointer] = register_sets::read(thread, THREAD_POINTER)?;
    Ok(Registers {
        general: register_sets::read(thread, GENERAL)?,
        thread_pointer,
        #[cfg(feature = "probe")]
        system_call: register_sets::read(thread, SYSTEM_CALL)?,
    })
}

pub fn set_registers(thread: u32, registers: &Registers) -> io::Result<()> {
    register_sets::write(thread, GENERAL, registers.general)
}

impl Position {
    /// The mask that has `perf_event_open` put these registers in each sample.
    pub const PERF_MASK: u64 = 0b1111 << 29;

    pub fn of(Registers { general, .. }: &Registers) -> Self {
        Self {
            instruction: general.pc,
            stack_pointer: general.sp,
            frame_pointer: general.regs[29],
            link_register: general.regs[30],
        }
    }

    /// Reads the registers of [`Self::PERF_MASK`], in the order in which a sample has them.
    pub fn from_perf_sample(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let frame_pointer = words.next()?;
        let link_register = words.next()?;
        let stack_pointer = words.next()?;
        let instruction = words.next()?;
        Some(Self { instruction, stack_pointer, frame_pointer, link_register })
    }

    /// Returns the position of a frame that unwinding has come to.
    pub fn unwound(instruction: u64, registers: &UnwindRegisters) -> Self {
        Self {
            instruction,
            stack_pointer: registers.sp(),
            frame_pointer: registers.fp(),
            link_register: registers.lr(),
        }
    }

    /// Returns the value of a register by its number in DWARF, if it is one of these.
    pub fn dwarf_register(self, register: gimli::Register) -> Option<u64> {
        match register {
            gimli::AArch64::X29 => Some(self.frame_pointer),
            gimli::AArch64::SP => Some(self.stack_pointer),
            _ => None,
        }
    }

    pub fn unwind_registers(self) -> UnwindRegisters {
        // A signature takes the bits above the address space, at whose top any stack of ours lies.
        let mask = PtrAuthMask::from_max_known_address(&raw const self as u64);
        UnwindRegisters::new_with_ptr_auth_mask(
            mask,
            self.link_register,
            self.stack_pointer,
            self.frame_pointer,
        )
    }
}

pub fn thread_pointer(registers: &Registers) -> u64 {
    registers.thread_pointer
}

/// Returns the words in the registers that can hold a pointer to the heap. Code also copies pointers
/// through the vector registers.
pub fn words(thread: u32, registers: &Registers) -> io::Result<Vec<u64>> {
    let vectors: [u64; 64] = register_sets::read(thread, FLOATING_POINT)?;
    Ok([&registers.general.regs[..], &vectors].concat())
}
