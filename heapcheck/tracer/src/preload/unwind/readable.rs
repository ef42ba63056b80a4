//! Reads words of the stack without ever faulting, whatever the unwind tables say.

use core::ops::Range;

use crate::preload::arch::PAGE;
use crate::preload::kernel;

/// A word this close to the known range is taken to be on the same stack.
const SAME_STACK: usize = 64 * PAGE;

/// A range of addresses that the kernel has confirmed to be readable. It starts empty.
pub struct Readable {
    start: usize,
    /// The number of addresses at which a whole word can start.
    starts: usize,
}

impl Readable {
    pub fn forget(&mut self) {
        self.starts = 0;
    }

    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if address.wrapping_sub(self.start) >= self.starts {
            self.probe(address)?;
        }
        // SAFETY: the kernel has confirmed the page, and a stack stays mapped while it is in use.
        Some(unsafe { (address as *const usize).read_unaligned() })
    }

    /// Whether all from the start of `range` to its end is readable. Its start has just been read.
    pub fn covers(&mut self, range: &Range<usize>) -> bool {
        self.word(range.end).is_some() && range.start.wrapping_sub(self.start) < self.starts
    }

    /// Extends the range to `address` if every page between is readable, else moves it there.
    #[cold]
    #[inline(never)]
    fn probe(&mut self, address: usize) -> Option<()> {
        let page = address & !(PAGE - 1);
        if !address.is_multiple_of(8) || !kernel::is_readable(page) {
            return None;
        }
        let (start, end) = (self.start, self.start + self.starts + 7);
        let between = if page < start { page + PAGE..start } else { end..page };
        let joined = self.starts != 0
            && between.len() <= SAME_STACK
            && between.step_by(PAGE).all(kernel::is_readable);
        let range = if joined { start.min(page)..end.max(page + PAGE) } else { page..page + PAGE };
        (self.start, self.starts) = (range.start, range.len() - 7);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_bridge_a_guard_page() {
        let start = kernel::map_private::<u8>(3 * PAGE).unwrap().as_ptr() as usize;
        // SAFETY: the page is in the mapping just made.
        assert_eq!(unsafe { libc::mprotect((start + PAGE) as _, PAGE, libc::PROT_NONE) }, 0);
        let mut readable = Readable { start: 0, starts: 0 };
        assert_eq!(readable.word(start), Some(0));
        assert_eq!(readable.word(start + 2 * PAGE), Some(0));
        for bad in [start + PAGE, start + PAGE - 4, 0, 0x1000, usize::MAX - 7] {
            assert_eq!(readable.word(bad), None, "{bad:#x}");
        }
    }
}
