//! Lets Rust's `main` run a second time.
//!
//! When `main` returns, std notes the thread in a static, as the address of its `errno`, and
//! aborts if that thread comes by again. The static has no exported name, so it is found by value.

use core::ffi::{CStr, c_int, c_void};

const MOST_WORDS: usize = 8;

/// The words of the executable and of a shared std that held the address after the first `main`.
pub struct ExitGuard {
    errno: usize,
    words: [*mut usize; MOST_WORDS],
    count: usize,
}

impl ExitGuard {
    pub fn find() -> Self {
        // SAFETY: the callback gets `guard` back as its data.
        unsafe {
            let errno = libc::__errno_location() as usize;
            let mut guard = Self { errno, words: [core::ptr::null_mut(); MOST_WORDS], count: 0 };
            libc::dl_iterate_phdr(Some(search_module), (&raw mut guard).cast());
            guard
        }
    }

    pub fn clear(&self) {
        for &word in &self.words[..self.count] {
            // SAFETY: the word is in a writable segment, outside the part that is made read-only.
            unsafe { word.write_volatile(0) };
        }
    }
}

unsafe extern "C" fn search_module(
    module: *mut libc::dl_phdr_info,
    _: usize,
    guard: *mut c_void,
) -> c_int {
    // SAFETY: the loader describes a loaded module, whose writable segments can be read.
    unsafe {
        let (module, guard) = (&*module, &mut *guard.cast::<ExitGuard>());
        let path = CStr::from_ptr(module.dlpi_name).to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        if !name.is_empty() && !name.starts_with(b"libstd-") {
            return 0;
        }
        let headers = core::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into());
        for segment in
            headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_W != 0)
        {
            let start = (module.dlpi_addr + segment.p_vaddr) as usize;
            let end = (start + segment.p_memsz as usize) & !7;
            for word in (start.next_multiple_of(8)..end).step_by(8).map(|at| at as *mut usize) {
                if word.read_volatile() == guard.errno && guard.count < MOST_WORDS {
                    guard.words[guard.count] = word;
                    guard.count += 1;
                }
            }
        }
    }
    0
}
