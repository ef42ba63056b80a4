//! Maps the ledger, hands out its pages, and appends records to them.
//!
//! The ledger is mapped in segments of growing size, so a small process gives it little address
//! space. Each is made from the one before with `mremap`, which needs no descriptor.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use super::arch;
use super::kernel::{self, OwnedFd, syscall};
use super::mapping_list::MAPPINGS;
use crate::ledger::{
    CAPACITY, HEADER_BYTES, Header, LARGEST_PAGE, PAGES_OFFSET, Page, Record, TraceFailure,
};

/// The fewest ledger pages that fill whole pages of memory.
const FIRST_SEGMENT: usize = LARGEST_PAGE / align_of::<Page>();
const LARGEST_SEGMENT: usize = 4096;
const DOUBLINGS: usize = (LARGEST_SEGMENT / FIRST_SEGMENT).ilog2() as usize;
const SEGMENTS: usize = DOUBLINGS + 2 + CAPACITY / (LARGEST_SEGMENT * size_of::<Page>());

/// The number of pages that are given memory at a time.
const BATCH: usize = 8;

/// The process's mapping of its ledger. All zeroes is a writer that has no ledger.
pub struct LedgerWriter {
    /// The header, or null until the command has been sent the ledger.
    header: AtomicPtr<Header>,
    /// The number of pages that the file has room for.
    capacity: AtomicUsize,
    segments: [AtomicPtr<Page>; SEGMENTS],
}

/// Returns the index of a segment's first page.
fn start_of(segment: usize) -> usize {
    let doubling = segment.min(DOUBLINGS);
    FIRST_SEGMENT * ((1 << doubling) - 1) + (segment - doubling) * LARGEST_SEGMENT
}

fn bytes_in(segment: usize) -> usize {
    (start_of(segment + 1) - start_of(segment)) * size_of::<Page>()
}

/// Returns the segment that holds a page.
fn segment_of(page: usize) -> usize {
    match page.checked_sub(start_of(DOUBLINGS)) {
        Some(beyond) => DOUBLINGS + beyond / LARGEST_SEGMENT,
        None => (page / FIRST_SEGMENT + 1).ilog2() as usize,
    }
}

impl LedgerWriter {
    /// Maps the header, the rings and the first segment of a file of `size` bytes.
    pub fn map_start(&self, file: &OwnedFd, size: usize) -> Option<&'static Header> {
        if size < HEADER_BYTES {
            return None;
        }
        let bytes = PAGES_OFFSET + bytes_in(0);
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        let arguments = [0, bytes, protection, libc::MAP_SHARED as usize, file.0];
        // SAFETY: this makes a new mapping, at an address that the kernel chooses.
        let start = unsafe { syscall(libc::SYS_mmap, arguments) }.ok()?;
        MAPPINGS.list.add(start, bytes);
        // SAFETY: the range is within that mapping. A forked child uses only the header.
        unsafe { kernel::advise(start + HEADER_BYTES, bytes - HEADER_BYTES, libc::MADV_DONTFORK) }
            .ok()?;
        let capacity = size.saturating_sub(PAGES_OFFSET) / size_of::<Page>();
        self.capacity.store(capacity / BATCH * BATCH, Relaxed);
        self.segments[0].store((start + PAGES_OFFSET) as *mut Page, Release);
        // SAFETY: the mapping stays, and zeroes are a valid header.
        Some(unsafe { &*(start as *const Header) })
    }

    /// Makes the result of [`Self::map_start`] the header of this process.
    pub fn set_header(&self, header: &'static Header) {
        self.header.store(ptr::from_ref(header).cast_mut(), Release);
    }

    /// Returns the header, if the process has a ledger.
    pub fn header(&self) -> Option<&'static Header> {
        // SAFETY: the pointer is null, or was made from a static reference by `set_header`.
        unsafe { self.header.load(Acquire).as_ref() }
    }

    /// Marks the ledger as incomplete, unless it already is. It always returns `None`.
    #[cold]
    pub fn fail<T>(&self, cause: TraceFailure) -> Option<T> {
        let _ = self.header()?.failure.compare_exchange(0, cause as u32, Release, Relaxed);
        None
    }

    /// Returns whether the file reaches beyond the rings and the log.
    pub fn has_room(&self) -> bool {
        self.capacity.load(Relaxed) > 0
    }

    /// Takes a new page for records of type `R`, and returns its index and the page.
    #[cold]
    pub fn new_page<R: Record>(&self, base: u64, count: u32) -> Option<(u32, &'static Page)> {
        let capacity = self.capacity.load(Relaxed);
        let next = |taken: u32| if (taken as usize) < capacity { Some(taken + 1) } else { None };
        let Ok(index) = self.header()?.pages.fetch_update(AcqRel, Acquire, next) else {
            return self.fail(TraceFailure::Pages);
        };
        let Some(page) = self.populate(index as usize) else {
            return self.fail(TraceFailure::Memory);
        };
        page.base.store(base, Relaxed);
        page.count.store(count, Relaxed);
        page.kind.store(R::KIND as u32, Release);
        Some((index, page))
    }

    /// Returns the finished record with this id.
    pub fn record<R: Record>(&self, id: u32) -> Option<&'static R> {
        let (index, position) = Page::of_id::<R>(id)?;
        if index >= self.header()?.pages.load(Acquire) as usize {
            return None;
        }
        let segment = segment_of(index);
        let first_page = self.segment(segment)?;
        // SAFETY: the page has been taken, so it is within the file, and its segment stays mapped.
        let page = unsafe { &*first_page.add(index - start_of(segment)) };
        page.finished().get(position)
    }

    /// Returns a page that has just been taken. If it is the first of a batch, the batch gets
    /// memory.
    fn populate(&self, index: usize) -> Option<&'static Page> {
        let segment = segment_of(index);
        let page = self.segment(segment)?.wrapping_add(index - start_of(segment));
        if index.is_multiple_of(BATCH) {
            // Where touching the memory would raise `SIGBUS`, this returns an error.
            // Kernels before 5.14 do not know the request.
            let start = page as usize & !(arch::page_size() - 1);
            let bytes = page as usize - start + BATCH * size_of::<Page>();
            // SAFETY: a batch lies within one segment.
            let populated = unsafe { kernel::advise(start, bytes, libc::MADV_POPULATE_WRITE) };
            if let Err(libc::EFAULT | libc::ENOMEM) = populated {
                return None;
            }
        }
        // SAFETY: the page's segment stays mapped, and zeroes are a valid page.
        Some(unsafe { &*page })
    }

    /// Returns the first page of a segment, and maps the segment if that is yet to be done.
    fn segment(&self, segment: usize) -> Option<*mut Page> {
        let cell = self.segments.get(segment)?;
        let mapped = cell.load(Acquire);
        if !mapped.is_null() {
            return Some(mapped);
        }
        let before = segment.checked_sub(1)?;
        let last_page = self.segment(before)? as usize + bytes_in(before) - LARGEST_PAGE;
        let bytes = LARGEST_PAGE + bytes_in(segment);
        let arguments = [last_page, 0, bytes, libc::MREMAP_MAYMOVE as usize];
        // SAFETY: with an old size of 0, this maps the file again from that page on.
        let start = unsafe { syscall(libc::SYS_mremap, arguments) }.ok()?;
        MAPPINGS.list.add(start, bytes);
        let ours = (start + LARGEST_PAGE) as *mut Page;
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

/// Appends one kind of record to pages of its own. All zeroes is an appender that has no page yet.
pub struct Appender<R> {
    page: Option<&'static Page>,
    index: u32,
    kind: core::marker::PhantomData<R>,
}

/// The position of a new record in the ledger.
pub struct RecordPosition {
    pub page_index: u32,
    pub page_base: u64,
    pub index_in_page: u32,
}

impl RecordPosition {
    /// Returns the id of a record of a type whose ids are positions.
    pub fn id<R: Record>(&self) -> u32 {
        self.page_index * R::PER_PAGE as u32 + self.index_in_page + 1
    }
}

impl<R: Record + 'static> Appender<R> {
    /// Appends a record, which `fill` writes before the command can see it.
    pub fn append(
        &mut self,
        ledger: &LedgerWriter,
        fill: impl FnOnce(&R, RecordPosition),
    ) -> Option<&'static R> {
        self.append_with_base(ledger, || Some(0), fill)
    }

    /// Appends a record of a type whose pages have a base. `base` is called for each new page.
    pub fn append_with_base(
        &mut self,
        ledger: &LedgerWriter,
        base: impl FnOnce() -> Option<u64>,
        fill: impl FnOnce(&R, RecordPosition),
    ) -> Option<&'static R> {
        if self.page.is_none_or(|page| page.count.load(Relaxed) as usize >= R::PER_PAGE) {
            let (index, page) = ledger.new_page::<R>(base()?, 0)?;
            (self.index, self.page) = (index, Some(page));
        }
        let page = self.page?;
        let position = page.count.load(Relaxed);
        let record = page.records::<R>().get(position as usize)?;
        let page_base = page.base.load(Relaxed);
        fill(record, RecordPosition { page_index: self.index, page_base, index_in_page: position });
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
            assert_eq!(bytes_in(segment) % LARGEST_PAGE, 0);
        }
        assert!(start_of(SEGMENTS) * size_of::<Page>() >= CAPACITY);
    }
}
