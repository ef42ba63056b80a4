//! Reads and writes the tracer's two thread-local words, and reads the thread pointer.

use core::arch::asm;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use super::super::thread_words::Mover;

/// Returns the offset from the thread pointer to the second word.
#[inline(always)]
pub fn moving_offset() -> isize {
    let first: isize;
    // SAFETY: reads the loader's entry for the words.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:heapcheck_thread_word",
            "ldr {0}, [{0}, :gottprel_lo12:heapcheck_thread_word]",
            out(reg) first,
            options(nostack, pure, readonly, preserves_flags),
        );
    }
    first + 8
}

#[inline(always)]
fn second_word() -> *mut usize {
    thread_pointer().wrapping_add_signed(moving_offset()) as *mut usize
}

/// Reads this thread's first word.
#[inline(always)]
pub fn thread_word() -> usize {
    // SAFETY: reads this thread's copy of the word.
    unsafe { second_word().sub(1).read_volatile() }
}

/// Writes this thread's first word.
pub fn set_thread_word(word: usize) {
    compiler_fence(SeqCst);
    // SAFETY: writes this thread's copy of the word.
    unsafe { second_word().sub(1).write_volatile(word) };
    compiler_fence(SeqCst);
}

/// Tells the command whether this thread is reallocating a block.
#[inline(always)]
pub fn set_moving(mover: Mover, is_moving: bool) {
    compiler_fence(SeqCst);
    // SAFETY: writes one of the first two bytes of this thread's copy of the second word.
    unsafe { second_word().cast::<u8>().add(mover as usize).write_volatile(is_moving.into()) };
    compiler_fence(SeqCst);
}

/// Returns whether this thread is reallocating a block, in either way.
pub fn is_moving() -> bool {
    // SAFETY: reads this thread's copy of the second word.
    unsafe { second_word().read_volatile() != 0 }
}

/// Returns the address just above this thread's descriptor, where its thread-locals begin.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: every program may read the register.
    unsafe {
        asm!("mrs {0}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags))
    };
    pointer
}
