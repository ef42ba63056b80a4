//! Describes aarch64 and its ABI.

#[cfg(feature = "probe")]
pub mod calls;
mod interruption;
mod prologue;
mod registers;
pub mod signal_frame;

pub use framehop::aarch64::{CacheAarch64 as UnwindCache, UnwinderAarch64 as UnwindTables};
pub use object::elf::R_AARCH64_RELATIVE as RELATIVE_RELOCATION;

pub use self::interruption::{before_interrupting, repeat_interrupted};
pub use self::registers::*;

/// The number of bytes below the stack pointer that a leaf function may use.
pub const RED_ZONE: u64 = 0;

/// The `e_machine` field of an ELF file for this processor, as it is stored.
pub const ELF_MACHINE: [u8; 2] = 183u16.to_le_bytes();

/// The name that the `object` crate has for this processor.
pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;

/// The offset from a thread pointer of the pointer to the table of its blocks of thread-locals.
pub const DTV_OFFSET: u64 = 0;

/// Returns where a thread has the block of thread-locals to which the loader has given an offset.
pub fn static_block(thread_pointer: u64, offset: u64) -> u64 {
    thread_pointer.wrapping_add(offset)
}

/// The layout of glibc's `struct pthread`. The thread pointer and the thread-locals lie above it.
pub mod thread_descriptor {
    /// Its approximate size, in bytes.
    pub const SIZE: u64 = 2432;

    pub const ALIGNMENT: u64 = 16;

    /// The offsets of two pointers into itself, each with the offset that it points to: the end of
    /// its list of robust mutexes, and its first block of thread-specific data.
    pub const OWN_POINTERS: [(u64, u64); 2] = [(0xd8, 0xe0), (0x310, 0x110)];

    /// The offset of a word that is the same in all threads of a process: where a mutex's futex is.
    pub const SHARED_OFFSET: u64 = 0xe8;

    /// The offset of the thread's id. The kernel clears it when the thread ends.
    pub const ID_OFFSET: u64 = 0xd0;
}
