//! The size of the address space and its pages, and operations that need particular instructions.

use core::arch::asm;
use core::ffi::CStr;
use core::ops::Range;

/// The number of bits in an address of user space, unless a program asks the kernel for more.
pub const ADDRESS_BITS: usize = 48;

/// The version of the symbols that glibc has had from its first release for this processor.
pub const OLDEST_GLIBC: &CStr = c"GLIBC_2.17";

/// Returns the size of a page of memory, which is the kernel's choice.
pub fn page_size() -> usize {
    // SAFETY: `getauxval` has no preconditions, and the kernel always gives this entry.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Reads the processor's counter.
#[inline(always)]
pub fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read the virtual counter.
    unsafe { asm!("mrs {0}, cntvct_el0", out(reg) ticks, options(nostack, nomem)) };
    ticks
}

/// Has the processor fetch a value's cache line, which is going to be written.
#[inline(always)]
pub fn prefetch_for_writing<T>(value: &T) {
    // SAFETY: a prefetch is only a hint, and cannot fault.
    unsafe {
        asm!("prfm pstl1keep, [{0}]", in(reg) value, options(nostack, readonly, preserves_flags))
    };
}

/// Makes a system call, and returns the kernel's own result: a negative `errno` on failure.
///
/// # Safety
/// The arguments must be valid for the system call.
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller guarantees the arguments, and the kernel changes no other register.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            in("x4") arguments[4], in("x5") arguments[5],
            options(nostack),
        );
    }
    result
}

/// Has every processor run the code that has just been written, and not its cached copy.
///
/// # Safety
/// The range must be readable.
pub unsafe fn publish_code(range: Range<usize>) {
    const SHORTEST_LINE: usize = 16;
    for line in (range.start & !(SHORTEST_LINE - 1)..range.end).step_by(SHORTEST_LINE) {
        // SAFETY: the line is readable, and neither operation changes its contents.
        unsafe { asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", in(reg) line, options(nostack)) };
    }
    // SAFETY: these only wait.
    unsafe { asm!("dsb ish", "isb", options(nostack)) };
}

/// Lists every address that an instruction in `code` may refer to, each with the address of the
/// instruction. An address is a page from `adrp`, and an offset from a later instruction.
pub fn possible_references(code: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    const FARTHEST_OFFSET: usize = 16;
    let (instructions, _) = code[code.as_ptr().align_offset(4).min(code.len())..].as_chunks();
    instructions.iter().enumerate().flat_map(move |(index, bytes)| {
        let (at, first) = (bytes.as_ptr() as usize, u32::from_ne_bytes(*bytes));
        let distance = ((first >> 5 << 13) as i32 >> 11 | (first >> 29 & 3) as i32) as isize;
        let (is_adr, is_adrp) =
            (first & 0x9f00_0000 == 0x1000_0000, first & 0x9f00_0000 == 0x9000_0000);
        let page = (at & !0xfff).wrapping_add_signed(distance << 12);
        let later =
            instructions[index + 1..].iter().take(if is_adrp { FARTHEST_OFFSET } else { 0 });
        let offsets =
            later.filter_map(move |bytes| offset_from(first & 31, u32::from_ne_bytes(*bytes)));
        let near = is_adr.then(|| at.wrapping_add_signed(distance));
        offsets.map(move |offset| page + offset).chain(near).map(move |target| (at, target))
    })
}

/// Returns the offset that an `add`, a load or a store adds to a register.
fn offset_from(register: u32, instruction: u32) -> Option<usize> {
    let offset = (instruction >> 10 & 0xfff) as usize;
    if instruction >> 5 & 31 != register {
        None
    } else if instruction & 0xffc0_0000 == 0x9100_0000 {
        Some(offset)
    } else {
        (instruction & 0x3f00_0000 == 0x3900_0000).then_some(offset << (instruction >> 30))
    }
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
                concat!("adrp {0}, :got:", $symbol),
                concat!("ldr {0}, [{0}, :got_lo12:", $symbol, "]"),
                out(reg) address,
                options(nostack, readonly, preserves_flags),
            );
        }
        address
    }};
}
