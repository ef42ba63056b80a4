//! Describes x86-64 and its ABI.

#[cfg(feature = "probe")]
pub mod calls;
mod prologue;
mod registers;
pub mod signal_frame;

pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwinderX86_64 as UnwindTables};
pub use object::elf::R_X86_64_RELATIVE as RELATIVE_RELOCATION;

pub use self::registers::*;

/// The number of bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 128;

/// The `e_machine` field of an ELF file for this processor, as it is stored.
pub const ELF_MACHINE: [u8; 2] = 62u16.to_le_bytes();

/// The name that the `object` crate has for this processor.
pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

/// The offset from a thread pointer of the pointer to the table of its blocks of thread-locals.
pub const DTV_OFFSET: u64 = 8;

/// Returns where a thread has the block of thread-locals to which the loader has given an offset.
pub fn static_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_sub(offset)
}

/// The layout of glibc's `struct pthread`. The thread-locals lie below it.
pub mod thread_descriptor {
    /// Its approximate size, in bytes.
    pub const SIZE: u64 = 2432;

    pub const ALIGNMENT: u64 = 64;

    /// The offsets of two pointers into itself, each with the offset that it points to.
    pub const OWN_POINTERS: [(u64, u64); 2] = [(0, 0), (16, 0)];

    /// The offset of a word that is the same in all threads of a process: the stack canary.
    pub const SHARED_OFFSET: u64 = 40;

    /// The offset of the thread's id. The kernel clears it when the thread ends.
    pub const ID_OFFSET: u64 = 0x2d0;
}
