//! Reads words of the stack without ever faulting, whatever the unwind tables say.

use core::ops::Range;

use crate::preload::arch::SMALLEST_PAGE as PAGE;
use crate::preload::kernel;

/// The distance from the known range within which a word is taken to be on the same stack.
const SAME_STACK: usize = 64 * PAGE;

/// A reader that remembers one range of addresses which the kernel has confirmed to be readable.
/// All zeroes is a reader whose range is empty.
#[derive(Default)]
pub struct StackReader {
    start: usize,
    /// The number of addresses at which a whole word can start.
    word_starts: usize,
}

impl StackReader {
    /// Empties the known range.
    pub fn forget(&mut self) {
        self.word_starts = 0;
    }

    /// Reads the word at `address`, if it is readable.
    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if address.wrapping_sub(self.start) >= self.word_starts {
            self.probe(address)?;
        }
        // SAFETY: the kernel has confirmed the page, and a stack stays mapped while it is in use.
        Some(unsafe { (address as *const usize).read_unaligned() })
    }

    /// Returns whether all of `range` is readable, given that its start has just been read.
    pub fn covers(&mut self, range: &Range<usize>) -> bool {
        self.word(range.end).is_some() && range.start.wrapping_sub(self.start) < self.word_starts
    }

    /// Extends the range to `address` if every page between is readable, else moves it there.
    #[cold]
    #[inline(never)]
    fn probe(&mut self, address: usize) -> Option<()> {
        let page = address & !(PAGE - 1);
        if !address.is_multiple_of(8) || !kernel::is_readable(page) {
            return None;
        }
        let (start, end) = (self.start, self.start + self.word_starts + 7);
        let between = if page < start { page + PAGE..start } else { end..page };
        let joined = self.word_starts != 0
            && between.len() <= SAME_STACK
            && between.step_by(PAGE).all(kernel::is_readable);
        let range = if joined { start.min(page)..end.max(page + PAGE) } else { page..page + PAGE };
        (self.start, self.word_starts) = (range.start, range.len() - 7);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_bridge_a_guard_page() {
        let page = crate::preload::arch::page_size();
        let start = kernel::map_private::<u8>(3 * page).unwrap().as_ptr() as usize;
        // SAFETY: the page is in the mapping just made.
        assert_eq!(unsafe { libc::mprotect((start + page) as _, page, libc::PROT_NONE) }, 0);
        let mut reader = StackReader { start: 0, word_starts: 0 };
        assert_eq!(reader.word(start), Some(0));
        assert_eq!(reader.word(start + 2 * page), Some(0));
        for bad in [start + page, start + page - 4, 0, 0x1000, usize::MAX - 7] {
            assert_eq!(reader.word(bad), None, "{bad:#x}");
        }
    }
}
