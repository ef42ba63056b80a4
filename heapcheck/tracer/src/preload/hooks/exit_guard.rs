//! Lets Rust's `main` run a second time.
//!
//! When `main` returns, std notes the thread in a static, as the address of its `errno`, and
//! aborts if that thread comes by again. The static has no exported name, so it is found by value.

use core::ffi::{CStr, c_int, c_void};

use crate::preload::errno;

const MOST_WORDS: usize = 8;

/// The words of the executable and of a shared std that held the address after the first `main`.
pub struct ExitGuard {
    errno_address: usize,
    words: [*mut usize; MOST_WORDS],
    count: usize,
}

impl ExitGuard {
    /// Searches the statics of the executable and of a shared std for this thread's `errno`
    /// address.
    pub fn find() -> Self {
        let errno_address = errno::location() as usize;
        let mut guard =
            Self { errno_address, words: [core::ptr::null_mut(); MOST_WORDS], count: 0 };
        // SAFETY: the callback expects an `ExitGuard` as its data, and `guard` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(search_module), (&raw mut guard).cast()) };
        guard
    }

    /// Makes std forget that `main` has returned.
    pub fn clear(&self) {
        for &word in &self.words[..self.count] {
            // SAFETY: the word is aligned and in a writable segment. It got its value while the
            // program ran, so it is not in the part that the loader makes read-only.
            unsafe { word.write_volatile(0) };
        }
    }

    /// Adds the words of a segment that hold the address.
    ///
    /// # Safety
    /// The `length` bytes from `start` must be a writable segment of a module that stays loaded.
    unsafe fn search_segment(&mut self, start: usize, length: usize) {
        let end = (start + length) & !7;
        for address in (start.next_multiple_of(8)..end).step_by(8) {
            let word = address as *mut usize;
            // SAFETY: the word is aligned, and lies within the segment.
            if unsafe { word.read_volatile() } == self.errno_address && self.count < MOST_WORDS {
                self.words[self.count] = word;
                self.count += 1;
            }
        }
    }
}

/// Searches one module, if it is the executable or a shared std.
///
/// # Safety
/// It must be called by `dl_iterate_phdr`, with an [`ExitGuard`] as its data.
unsafe extern "C" fn search_module(
    module: *mut libc::dl_phdr_info,
    _: usize,
    guard: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes a valid description, and `find` does not use its guard meanwhile.
    let (module, guard) = unsafe { (&*module, &mut *guard.cast::<ExitGuard>()) };
    // SAFETY: the loader's names are C strings.
    let path = unsafe { CStr::from_ptr(module.dlpi_name) }.to_bytes();
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    if !name.is_empty() && !name.starts_with(b"libstd-") {
        return 0;
    }
    // SAFETY: the loader gives the address and the number of the module's program headers.
    let headers =
        unsafe { core::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
    for header in headers {
        if header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W != 0 {
            let start = (module.dlpi_addr + header.p_vaddr) as usize;
            // SAFETY: the segment is loaded and writable, and the program never unloads its std.
            unsafe { guard.search_segment(start, header.p_memsz as usize) };
        }
    }
    0
}
