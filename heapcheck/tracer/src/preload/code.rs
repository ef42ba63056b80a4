//! Writes over the start of the program's functions, and maps the islands that they then jump to.

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::arch::{self, Head, ISLAND_REACH, page_size};
use super::kernel;
use crate::patch::{self, JUMP_BYTES};

/// The distance between two addresses at which an island is tried.
const STRIDE: usize = 256 << 10;

/// A jump that lies over the start of a function for a while, and the bytes that it has replaced.
pub struct Detour {
    /// The function's address, or 0 if the detour is not in place.
    function: AtomicUsize,
    own_bytes: [AtomicU8; JUMP_BYTES],
}

impl Detour {
    pub const fn new() -> Self {
        Self { function: AtomicUsize::new(0), own_bytes: [const { AtomicU8::new(0) }; JUMP_BYTES] }
    }

    pub fn is_over(&self, function: usize) -> bool {
        self.function.load(Acquire) == function
    }

    /// Sends the calls of a function to `stand_in`. Returns `None` if the system forbids that.
    ///
    /// # Safety
    /// As for [`overwrite`], and `stand_in` must take the function's arguments.
    pub unsafe fn place(&self, function: usize, stand_in: usize) -> Option<()> {
        let code = arch::detour_to(function, stand_in);
        let island = map_near(function..function + JUMP_BYTES, size_of_val(&code))?;
        // SAFETY: the island is new, has room for the code, and has nothing else.
        unsafe {
            *(island as *mut _) = code;
            protect(island, size_of_val(&code), 0)?;
        }
        for (offset, byte) in self.own_bytes.iter().enumerate() {
            // SAFETY: the function has so many bytes.
            byte.store(unsafe { *((function + offset) as *const u8) }, Relaxed);
        }
        self.function.store(function, Release);
        // SAFETY: the caller guarantees the function, and the jump leads to its stand-in.
        unsafe { overwrite(function, &patch::jump(function, island)?) }
    }

    /// Puts the function's own bytes back, and returns its address.
    ///
    /// # Safety
    /// The detour must be in place, and no other thread may remove it meanwhile.
    pub unsafe fn remove(&self) -> usize {
        let function = self.function.swap(0, Acquire);
        // SAFETY: these are the function's own bytes.
        unsafe { overwrite(function, &self.own_bytes.each_ref().map(|byte| byte.load(Relaxed))) };
        function
    }
}

/// Maps writable memory within reach of a module. Below comes first, since above an executable is
/// where glibc's heap grows.
pub fn map_near(module: Range<usize>, bytes: usize) -> Option<usize> {
    let distances = (STRIDE..ISLAND_REACH).step_by(STRIDE);
    let below = distances.clone().map_while(|distance| module.start.checked_sub(distance));
    let above = distances.map(|distance| module.end + distance);
    let rights = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as usize;
    below.chain(above).find_map(|address| {
        let arguments = [address & !(page_size() - 1), bytes, rights, flags, usize::MAX];
        // SAFETY: a new mapping, which replaces no other.
        unsafe { kernel::syscall(libc::SYS_mmap, arguments) }.ok()
    })
}

/// Replaces the start of a function. Returns `None` if the system forbids writing to code.
///
/// # Safety
/// The function must have so many bytes, and be right with the new ones. Unless its address is
/// even, no other thread may call it meanwhile.
pub unsafe fn overwrite(function: usize, code: &[u8; JUMP_BYTES]) -> Option<()> {
    let (&first, rest) = code.split_first_chunk()?;
    let write_head = |bytes: Head| {
        let head = function as *mut Head;
        // SAFETY: the bytes are writable by now, and only aligned ones may be in use.
        unsafe {
            if head.is_aligned() { head.write_volatile(bytes) } else { head.write_unaligned(bytes) }
        }
    };
    // SAFETY: the pages have code, and stay readable and executable.
    unsafe { protect(function, code.len(), libc::PROT_WRITE) }?;
    write_head(arch::SPIN);
    for (address, &byte) in (function + first.len()..).zip(rest) {
        // SAFETY: the function has so many bytes, and they are writable now.
        unsafe { (address as *mut u8).write_volatile(byte) };
    }
    write_head(Head::from_ne_bytes(first));
    // SAFETY: nothing writes to the code any more.
    unsafe { protect(function, code.len(), 0) }
}

/// Makes the code in a range readable and executable, and gives its pages any `further` rights.
///
/// # Safety
/// The pages must be readable, and have nothing that needs other rights.
pub unsafe fn protect(start: usize, length: usize, further: c_int) -> Option<()> {
    let rights = libc::PROT_READ | libc::PROT_EXEC | further;
    let offset = start % page_size();
    let arguments = [start - offset, offset + length, rights as usize];
    // SAFETY: the caller guarantees the pages.
    unsafe {
        arch::publish_code(start..start + length);
        kernel::syscall(libc::SYS_mprotect, arguments).ok().map(drop)
    }
}
