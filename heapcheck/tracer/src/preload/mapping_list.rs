//! Lists what an attached tracer has mapped, so that it can give all of it back.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::arch;
use super::own_pages::Margin;

/// Whether the tracer has ever been attached to this process, or to one that it is a fork of.
pub static IS_ATTACHED: AtomicBool = AtomicBool::new(false);

/// A list in pages of its own, which the kernel can wipe in a fork.
#[repr(C, align(4096))]
pub struct Pages {
    before: Margin,
    pub list: MappingList<4096>,
    after: Margin,
}

/// The tracer's private memory and its ledger.
pub static MAPPINGS: Pages = Pages {
    before: [0; size_of::<Margin>()],
    list: MappingList::new(),
    after: [0; size_of::<Margin>()],
};

/// The starts and the sizes of up to `N` mappings. Any more stay for good. All zeroes is empty.
pub struct MappingList<const N: usize>([[AtomicUsize; 2]; N]);

impl<const N: usize> MappingList<N> {
    pub const fn new() -> Self {
        Self([const { [const { AtomicUsize::new(0) }; 2] }; N])
    }

    /// Lists a mapping, if the tracer is attached.
    pub fn add(&self, start: usize, bytes: usize) {
        if IS_ATTACHED.load(Relaxed)
            && let Some([_, size]) = self
                .0
                .iter()
                .find(|[cell, _]| cell.compare_exchange(0, start, AcqRel, Relaxed).is_ok())
        {
            size.store(bytes, Release);
        }
    }

    pub fn forget(&self, start: usize) {
        if IS_ATTACHED.load(Relaxed)
            && let Some([cell, size]) = self.0.iter().find(|[cell, _]| cell.load(Acquire) == start)
        {
            size.store(0, Release);
            cell.store(0, Release);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        let all = self.0.iter().map(|[start, size]| (start.load(Acquire), size.load(Acquire)));
        all.filter(|&(start, bytes)| start != 0 && bytes != 0)
    }

    /// # Safety
    /// Nothing may use the mappings any more.
    pub unsafe fn unmap_all(&self) {
        for (start, bytes) in self.iter() {
            self.forget(start);
            // SAFETY: the caller guarantees that the mapping is not in use.
            unsafe { arch::system_call(libc::SYS_munmap, [start, bytes, 0, 0, 0, 0]) };
        }
    }
}
