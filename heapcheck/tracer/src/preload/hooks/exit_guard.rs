//! Lets Rust's `main` run a second time.
//!
//! When `main` returns, std notes the thread in a static, as the address of its `errno`, and
//! aborts if that thread comes by again. The static has no exported name, so it is found by value.
//! If the program keeps that address too, std's static is the one that the code uses nearest to
//! the message with which std aborts.

use core::ops::Range;

use crate::preload::loader::{self, ListedModule};
use crate::preload::{arch, errno};

/// The message with which std aborts.
const MESSAGE: &[u8] = b"std::process::exit called re-entrantly";

/// The most bytes of code between std's uses of its static and of its message. They are a few
/// instructions apart, unless link-time optimisation has inlined the function.
const FARTHEST: usize = 32 << 10;

/// The address of std's static, if it has been found.
pub struct ExitGuard(Option<usize>);

impl ExitGuard {
    /// Searches the statics of the executable and of a shared std for this thread's `errno`
    /// address.
    pub fn find() -> Self {
        let errno_address = errno::location() as usize;
        let (mut lowest, mut highest) = (usize::MAX, 0);
        each_module_with_std(|module| {
            for segment in module.segments(libc::PF_W) {
                for word in (segment.start.next_multiple_of(8)..segment.end & !7).step_by(8) {
                    // SAFETY: the word is aligned, and lies within the segment.
                    if unsafe { read_word(word) } == errno_address {
                        (lowest, highest) = (lowest.min(word), highest.max(word));
                    }
                }
            }
        });
        if lowest < highest {
            return Self(nearest_to_message(lowest..highest + 8));
        }
        Self(if lowest == highest { Some(lowest) } else { None })
    }

    /// Makes std forget that `main` has returned.
    pub fn clear(&self) {
        if let Some(word) = self.0 {
            // SAFETY: the word is aligned, and in a writable segment of a module that is never
            // unloaded. It got its value while the program ran, so it is not in the part that the
            // loader makes read-only.
            unsafe { (word as *mut usize).write_volatile(0) };
        }
    }
}

/// Visits the executable, and std if that is a shared library.
fn each_module_with_std(mut visit: impl FnMut(&ListedModule)) {
    loader::each_module(&mut |module| {
        let path = module.name().to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        if name.is_empty() || name.starts_with(b"libstd-") {
            visit(module);
        }
    });
}

/// Reads a word that another thread may be writing.
///
/// # Safety
/// The word must be aligned and readable.
unsafe fn read_word(address: usize) -> usize {
    // SAFETY: the caller guarantees the word.
    unsafe { (address as *const usize).read_volatile() }
}

/// Returns the static, among those in `statics` that hold the address, that is used nearest to a
/// use of [`MESSAGE`].
fn nearest_to_message(statics: Range<usize>) -> Option<usize> {
    let (mut nearest, mut least_distance) = (None, FARTHEST);
    each_module_with_std(|module| {
        let is_candidate = |word: usize| {
            statics.contains(&word)
                && word.is_multiple_of(8)
                && has_bytes(module, libc::PF_W, word, 8)
                // SAFETY: the word has just been found to be aligned, and to lie in a segment.
                && unsafe { read_word(word) } == errno::location() as usize
        };
        for segment in module.segments(libc::PF_X) {
            // SAFETY: the segment is loaded and readable, and nothing writes to code.
            let code =
                unsafe { core::slice::from_raw_parts(segment.start as *const u8, segment.len()) };
            for (operand, word) in arch::possible_references(code) {
                if is_candidate(word)
                    && let Some(distance) = distance_to_message(module, code, operand)
                    && distance < least_distance
                {
                    (nearest, least_distance) = (Some(word), distance);
                }
            }
        }
    });
    nearest
}

/// Returns the distance from an operand in `code` to the nearest one that refers to [`MESSAGE`], if
/// there is one within [`FARTHEST`].
fn distance_to_message(module: &ListedModule, code: &[u8], operand: usize) -> Option<usize> {
    let offset = operand - code.as_ptr() as usize;
    let around = &code[offset.saturating_sub(FARTHEST)..code.len().min(offset + FARTHEST)];
    let is_message = |start: usize| {
        has_bytes(module, libc::PF_R, start, MESSAGE.len())
            && MESSAGE.iter().zip(start..).all(|(&expected, address)| {
                // SAFETY: the byte has just been found to lie in a readable segment.
                unsafe { (address as *const u8).read_volatile() == expected }
            })
    };
    let uses = arch::possible_references(around).filter(|&(_, target)| is_message(target));
    uses.map(|(other, _)| other.abs_diff(operand)).min()
}

/// Returns whether `length` bytes from `start` lie in one of the module's segments with `flags`.
fn has_bytes(module: &ListedModule, flags: u32, start: usize, length: usize) -> bool {
    module.segments(flags).any(|segment| segment.contains(&start) && length <= segment.end - start)
}
