//! Reads and writes the tracer's two thread-local words, and reads the thread pointer.

use core::arch::asm;

use super::super::thread_words::Mover;

/// Reads this thread's first word.
#[inline(always)]
pub fn thread_word() -> usize {
    let word;
    // SAFETY: reads this thread's copy of the word.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            "mov {0}, qword ptr fs:[{0}]",
            out(reg) word,
            options(nostack, readonly, preserves_flags),
        );
    }
    word
}

/// Writes this thread's first word.
pub fn set_thread_word(word: usize) {
    // SAFETY: writes this thread's copy of the word.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            "mov qword ptr fs:[{0}], {1}",
            out(reg) _,
            in(reg) word,
            options(nostack, preserves_flags),
        );
    }
}

/// Returns the offset from the thread pointer to the second word.
#[inline(always)]
pub fn moving_offset() -> isize {
    let first: isize;
    // SAFETY: reads the loader's entry for the words.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            out(reg) first,
            options(nostack, pure, readonly, preserves_flags),
        );
    }
    first + 8
}

/// Tells the command whether this thread is reallocating a block.
#[inline(always)]
pub fn set_moving(mover: Mover, is_moving: bool) {
    // SAFETY: writes one of the first two bytes of this thread's copy of the second word.
    unsafe {
        asm!(
            "mov byte ptr fs:[{0}], {1}",
            in(reg) moving_offset() + mover as isize,
            in(reg_byte) u8::from(is_moving),
            options(nostack, preserves_flags),
        );
    }
}

/// Returns whether this thread is reallocating a block, in either way.
pub fn is_moving() -> bool {
    let flags: usize;
    // SAFETY: reads this thread's copy of the second word.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[{0}]",
            inout(reg) moving_offset() => flags,
            options(nostack, readonly, preserves_flags),
        );
    }
    flags != 0
}

/// Returns the address of this thread's descriptor.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: a thread's descriptor begins with its own address.
    unsafe { asm!("mov {0}, qword ptr fs:[0]", out(reg) pointer, options(nostack, readonly)) };
    pointer
}
