//! Keeps the memory of threads' states, so that a new thread can take over that of an ended one.
//!
//! No destructor gives a state back, because a thread allocates until its last instruction. Instead
//! a new thread asks the kernel whether the threads of a few entries still exist.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::mapping_list::MAPPINGS;
use super::{kernel, own_pages};

/// The number of entries that a new thread tries before it makes a new one.
const ENTRIES_TO_TRY: usize = 8;

/// A list of all entries that were ever made. None is ever unmapped. All zeroes is an empty pool.
pub struct ThreadPool {
    newest: AtomicPtr<PoolEntry>,
    /// The entry at which the last search stopped, so that every entry is tried in turn.
    next_to_try: AtomicPtr<PoolEntry>,
}

/// The start of a mapping that holds one thread's state.
pub struct PoolEntry {
    older: AtomicPtr<PoolEntry>,
    /// The kernel's id of the thread that took the entry last.
    pub thread_id: AtomicU32,
}

impl ThreadPool {
    /// Returns a mapping of `bytes` bytes for a thread that has none. Beyond its [`PoolEntry`] it is
    /// either zeroed or as an ended thread left it. Every call must ask for the same size.
    pub fn acquire(
        &self,
        process_id: u32,
        thread_id: u32,
        bytes: usize,
    ) -> Option<NonNull<PoolEntry>> {
        self.take_over(process_id, thread_id).or_else(|| self.add(thread_id, bytes))
    }

    /// Zeroes the pool and all that lies in `around`, and each mapping beyond its [`PoolEntry`]. The
    /// entries stay in the pool, since their threads still point to them.
    ///
    /// # Safety
    /// No thread may be using any of that, the mappings must have `bytes` bytes, and `around` must
    /// fill whole pages of anonymous memory and be valid when zeroed.
    pub unsafe fn wipe_with<T>(&self, around: &T, bytes: usize) {
        let newest = self.newest.load(Acquire);
        let mut next = newest;
        // SAFETY: the pool points only to its entries, and the caller guarantees the rest.
        unsafe {
            while let Some(entry) = next.as_ref() {
                let (older, thread_id) = (entry.older.load(Acquire), entry.thread_id.load(Acquire));
                let _ = kernel::advise(next as usize, bytes, libc::MADV_DONTNEED);
                entry.older.store(older, Release);
                entry.thread_id.store(thread_id, Release);
                next = older;
            }
            let (start, bytes) = own_pages::of(around);
            let _ = kernel::advise(start, bytes, libc::MADV_DONTNEED);
        }
        self.newest.store(newest, Release);
    }

    fn take_over(&self, process_id: u32, thread_id: u32) -> Option<NonNull<PoolEntry>> {
        for _ in 0..ENTRIES_TO_TRY {
            let candidate = NonNull::new(self.next_to_try.load(Acquire))
                .or_else(|| NonNull::new(self.newest.load(Acquire)))?;
            // SAFETY: the pool points only to its entries, which stay mapped.
            let entry = unsafe { candidate.as_ref() };
            let previous = entry.thread_id.load(Acquire);
            if (previous == thread_id || kernel::thread_has_ended(process_id, previous))
                && entry.thread_id.compare_exchange(previous, thread_id, AcqRel, Relaxed).is_ok()
            {
                return Some(candidate);
            }
            self.next_to_try.store(entry.older.load(Acquire), Release);
        }
        None
    }

    fn add(&self, thread_id: u32, bytes: usize) -> Option<NonNull<PoolEntry>> {
        let added = kernel::map_private::<PoolEntry>(bytes)?;
        MAPPINGS.list.forget(added.as_ptr() as usize);
        // SAFETY: the mapping has at least a page and stays, and zeroes are a valid entry.
        let entry = unsafe { added.as_ref() };
        entry.thread_id.store(thread_id, Relaxed);
        let _ = self.newest.fetch_update(AcqRel, Acquire, |newest| {
            entry.older.store(newest, Release);
            Some(added.as_ptr())
        });
        Some(added)
    }
}
