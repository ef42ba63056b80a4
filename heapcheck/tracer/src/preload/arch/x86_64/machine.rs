//! The size of the address space and its pages, and operations that need particular instructions.

use core::arch::asm;
use core::ffi::CStr;
use core::ops::Range;

/// The number of bits in an address of user space.
pub const ADDRESS_BITS: usize = 47;

/// The version of the symbols that glibc has had from its first release for this processor.
pub const OLDEST_GLIBC: &CStr = c"GLIBC_2.2.5";

/// Returns the size of a page of memory.
#[inline(always)]
pub fn page_size() -> usize {
    4096
}

/// Does nothing, since the processor sees by itself that code has been written.
///
/// # Safety
/// The range must be readable.
pub unsafe fn publish_code(_: Range<usize>) {}

/// Reads the processor's time-stamp counter.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Has the processor fetch a value's cache line, which is going to be written.
#[inline(always)]
pub fn prefetch_for_writing<T>(value: &T) {
    // SAFETY: a prefetch is only a hint, and cannot fault.
    unsafe { asm!("prefetchw [{0}]", in(reg) value, options(nostack, readonly, preserves_flags)) };
}

/// Makes a system call, and returns the kernel's own result: a negative `errno` on failure.
///
/// # Safety
/// The arguments must be valid for the system call.
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller guarantees the arguments, and the clobbers are those of the kernel's ABI.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Lists every address that an instruction in `code` may refer to, each with the address of the
/// operand. Any four bytes are taken both for a displacement and for an absolute address, so most
/// of the results mean nothing.
pub fn possible_references(code: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    code.windows(4).filter_map(<[u8]>::first_chunk).flat_map(|bytes| {
        let (operand, value) = (bytes.as_ptr() as usize, i32::from_ne_bytes(*bytes) as isize);
        [(operand, (operand + 4).wrapping_add_signed(value)), (operand, value as usize)]
    })
}

/// Gives the address of a symbol, or 0 if nothing defines it. Unlike a `dlsym` that fails, this
/// allocates nothing.
macro_rules! weak_address {
    ($symbol:literal) => {{
        let address: usize;
        // SAFETY: reads the loader's entry for a weak symbol.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $symbol),
                concat!("mov {0}, qword ptr [rip + ", $symbol, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, readonly, preserves_flags),
            );
        }
        address
    }};
}
