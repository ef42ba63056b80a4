//! Hands out the ledger's pages, and maps more of it as they run out.
//!
//! The ledger is mapped in segments of growing size, so a small process gives it little address
//! space. Each is made from the one before with `mremap`, which needs no descriptor.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::arch::PAGE;
use super::kernel::{self, Descriptor, call};
use super::process::PROCESS;
use crate::ledger::{CAPACITY, HEADER_BYTES, Header, PAGES_OFFSET, Page, Record, TraceFailure};

/// The fewest ledger pages that fill whole pages of memory.
const FIRST_SEGMENT: usize = 64;
const DOUBLINGS: usize = 6;
const LARGEST_SEGMENT: usize = FIRST_SEGMENT << DOUBLINGS;
const SEGMENTS: usize = DOUBLINGS + 2 + CAPACITY / (LARGEST_SEGMENT * size_of::<Page>());

/// Pages are given memory this many at a time.
const BATCH: usize = 8;

pub struct Pages {
    capacity: AtomicUsize,
    segments: [AtomicPtr<Page>; SEGMENTS],
}

/// The index of a segment's first page.
fn start_of(segment: usize) -> usize {
    let doubling = segment.min(DOUBLINGS);
    FIRST_SEGMENT * ((1 << doubling) - 1) + (segment - doubling) * LARGEST_SEGMENT
}

fn bytes_in(segment: usize) -> usize {
    (start_of(segment + 1) - start_of(segment)) * size_of::<Page>()
}

fn segment_of(page: usize) -> usize {
    match page.checked_sub(start_of(DOUBLINGS)) {
        Some(beyond) => DOUBLINGS + beyond / LARGEST_SEGMENT,
        None => (page / FIRST_SEGMENT + 1).ilog2() as usize,
    }
}

impl Pages {
    /// Maps the header, the rings and the first segment of a file of `size` bytes.
    pub fn map_start(&self, file: &Descriptor, size: usize) -> Option<&'static Header> {
        if size < HEADER_BYTES {
            return None;
        }
        let bytes = PAGES_OFFSET + bytes_in(0);
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let arguments = [0, bytes, protection, libc::MAP_SHARED as usize, file.0];
        // SAFETY: a new mapping, of which a forked child keeps only the header.
        let start = unsafe {
            let start = call(libc::SYS_mmap, arguments).ok()?;
            kernel::advise(start + HEADER_BYTES, bytes - HEADER_BYTES, libc::MADV_DONTFORK).ok()?;
            start
        };
        let capacity = size.saturating_sub(PAGES_OFFSET) / size_of::<Page>();
        self.capacity.store(capacity / BATCH * BATCH, Relaxed);
        self.segments[0].store((start + PAGES_OFFSET) as *mut Page, Release);
        // SAFETY: the mapping stays, and zeroes are a valid header.
        Some(unsafe { &*(start as *const Header) })
    }

    /// Whether the file reaches beyond the rings.
    pub fn has_room(&self) -> bool {
        self.capacity.load(Relaxed) > 0
    }

    /// A new page and its index.
    #[cold]
    pub fn take<R: Record>(&self, base: u64, count: u32) -> Option<(u32, &'static Page)> {
        let capacity = self.capacity.load(Relaxed);
        let next = |taken: u32| ((taken as usize) < capacity).then_some(taken + 1);
        let Ok(index) = PROCESS.header()?.pages.fetch_update(AcqRel, Acquire, next) else {
            return PROCESS.fall_short(TraceFailure::Pages);
        };
        let Some(page) = self.page(index as usize) else {
            return PROCESS.fall_short(TraceFailure::Memory);
        };
        page.base.store(base, Relaxed);
        page.count.store(count, Relaxed);
        page.kind.store(R::KIND as u32, Release);
        Some((index, page))
    }

    /// A finished record, by its id.
    pub fn record<R: Record>(&self, id: u32) -> Option<&'static R> {
        let (index, position) = Page::of_id::<R>(id)?;
        let segment =
            (index < PROCESS.header()?.pages.load(Acquire) as usize).then(|| segment_of(index))?;
        // SAFETY: the page has been taken, and is mapped for good.
        unsafe { &*self.segment(segment)?.add(index - start_of(segment)) }.finished().get(position)
    }

    fn page(&self, index: usize) -> Option<&'static Page> {
        let segment = segment_of(index);
        let page = self.segment(segment)?.wrapping_add(index - start_of(segment));
        if index.is_multiple_of(BATCH) {
            // Where touching the memory would raise `SIGBUS`, this returns an error.
            // Kernels before 5.14 do not know the request.
            let start = page as usize & !(PAGE - 1);
            let bytes = page as usize - start + BATCH * size_of::<Page>();
            // SAFETY: a batch lies within one segment.
            let populated = unsafe { kernel::advise(start, bytes, libc::MADV_POPULATE_WRITE) };
            if let Err(libc::EFAULT | libc::ENOMEM) = populated {
                return None;
            }
        }
        // SAFETY: the page is mapped for good, and zeroes are a valid page.
        Some(unsafe { &*page })
    }

    fn segment(&self, segment: usize) -> Option<*mut Page> {
        let cell = self.segments.get(segment)?;
        let mapped = cell.load(Acquire);
        if !mapped.is_null() {
            return Some(mapped);
        }
        let before = segment.checked_sub(1)?;
        let last_page = self.segment(before)? as usize + bytes_in(before) - PAGE;
        let bytes = PAGE + bytes_in(segment);
        let arguments = [last_page, 0, bytes, libc::MREMAP_MAYMOVE as usize];
        // SAFETY: with an old size of 0, this maps the file again from that page on.
        let start = unsafe { call(libc::SYS_mremap, arguments) }.ok()?;
        let ours = (start + PAGE) as *mut Page;
        match cell.compare_exchange(ptr::null_mut(), ours, AcqRel, Acquire) {
            Ok(_) => Some(ours),
            Err(theirs) => {
                // SAFETY: nobody else has seen our mapping.
                unsafe { kernel::unmap(start as *mut u8, bytes) };
                Some(theirs)
            }
        }
    }
}

/// The page to which one thread appends one kind of record. All zeroes is an empty cursor.
pub struct Cursor<R> {
    page: Option<&'static Page>,
    index: u32,
    kind: core::marker::PhantomData<R>,
}

/// Where a record went.
pub struct Place {
    pub page_index: u32,
    pub page_base: u64,
    pub position: u32,
}

impl Place {
    /// For records that are known by where they are.
    pub fn id<R: Record>(&self) -> u32 {
        self.page_index * R::PER_PAGE as u32 + self.position + 1
    }
}

impl<R: Record + 'static> Cursor<R> {
    /// Fills in a record, then counts it. `base` is asked when a new page is needed.
    pub fn append(
        &mut self,
        base: impl FnOnce() -> Option<u64>,
        fill: impl FnOnce(&R, Place),
    ) -> Option<&'static R> {
        let has_room = |page: &&Page| (page.count.load(Relaxed) as usize) < R::PER_PAGE;
        if self.page.filter(has_room).is_none() {
            let (index, page) = PROCESS.pages.take::<R>(base()?, 0)?;
            (self.index, self.page) = (index, Some(page));
        }
        let page = self.page?;
        let position = page.count.load(Relaxed);
        let record = page.records::<R>().get(position as usize)?;
        let page_base = page.base.load(Relaxed);
        fill(record, Place { page_index: self.index, page_base, position });
        page.count.store(position + 1, Release);
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_tile_the_file_in_whole_memory_pages() {
        for segment in 0..SEGMENTS {
            assert_eq!(segment_of(start_of(segment)), segment);
            assert_eq!(segment_of(start_of(segment + 1) - 1), segment);
            assert_eq!(bytes_in(segment) % PAGE, 0);
        }
        assert!(start_of(SEGMENTS) * size_of::<Page>() >= CAPACITY);
    }
}
