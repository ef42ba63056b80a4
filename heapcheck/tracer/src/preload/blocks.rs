//! Finds a block's slot in the ledger from its address: two array look-ups, no hash and no lock.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::ledger_writer::LedgerWriter;
use super::{arch, kernel};
use crate::ledger::TraceFailure;
use crate::ledger::slot::{self, Block, Slots};

/// The least distance between two of glibc's blocks.
pub const GLIBC_SPACING: usize = 32;

/// The same for other allocators' blocks, unless they are packed without alignment.
pub const USUAL_SPACING: usize = 8;

const REGION_BITS: usize = 32;
const PAGE_BITS: u32 = slot::PER_PAGE.ilog2();

/// The first slot of a ledger page, or null.
type PageEntry = AtomicPtr<AtomicU32>;

/// The index from addresses to the ledger's pages of slots. All zeroes is an empty index.
#[repr(C)]
pub struct BlockTable {
    /// The base-2 logarithm of the least distance between two blocks.
    granule: AtomicU32,
    /// For each 4 GiB of address space in which there has been a block, an array of pages.
    regions: [AtomicPtr<PageEntry>; 1 << (arch::ADDRESS_BITS - REGION_BITS)],
}

impl BlockTable {
    /// Sets the bytes of address per slot, which must be a power of two.
    pub fn set_spacing(&self, bytes: usize) {
        self.granule.store(bytes.ilog2(), Relaxed);
    }

    #[inline(always)]
    pub fn has_spacing(&self, bytes: usize) -> bool {
        self.granule.load(Relaxed) == bytes.ilog2()
    }

    /// Returns the slots of the block at `address`, if there has ever been a block near it.
    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<&'static Slots> {
        let region = self.regions.get(address >> REGION_BITS)?.load(Acquire);
        if region.is_null() {
            return None;
        }
        let index = (address as u32 >> self.granule.load(Relaxed)) as usize;
        // SAFETY: a region stays mapped, and has an entry for each of its pages.
        let page = unsafe { &*region.add(index >> PAGE_BITS) }.load(Acquire);
        if page.is_null() {
            return None;
        }
        // SAFETY: a page stays mapped, and has two spare slots after its last one.
        Some(unsafe { &*page.add(index % slot::PER_PAGE).cast() })
    }

    /// Returns whether a live block starts at `address`.
    #[inline(always)]
    pub fn has(&self, address: usize) -> bool {
        let block = self.find(address).and_then(Block::load);
        block.is_some_and(|block| block.upper_half == self.is_upper_half(address))
    }

    #[inline(always)]
    fn is_upper_half(&self, address: usize) -> bool {
        (address << 1 >> self.granule.load(Relaxed)) & 1 == 1
    }

    /// Writes a block to its slots.
    #[inline(always)]
    pub fn insert(&self, ledger: &LedgerWriter, address: usize, site: u32, size: usize) {
        if let Some(slots) = self.find(address).or_else(|| self.add_page(ledger, address)) {
            Block { site, upper_half: self.is_upper_half(address), size: size as u64 }.store(slots);
        }
    }

    /// Empties the slot of the block at `address`, if it has one.
    #[inline(always)]
    pub fn clear(&self, address: usize) {
        if let Some(slots) = self.find(address) {
            slots[0].store(0, Release);
        }
    }

    /// Takes a page for the addresses around `address`, and returns the slots for that one.
    #[cold]
    #[inline(never)]
    fn add_page(&self, ledger: &LedgerWriter, address: usize) -> Option<&'static Slots> {
        let granule = self.granule.load(Relaxed);
        let shift = granule + PAGE_BITS;
        let region =
            self.region(ledger, address, size_of::<PageEntry>() << (REGION_BITS as u32 - shift))?;
        let base = (address >> shift << shift) as u64;
        let (_, page) = ledger.new_page::<AtomicU32>(base, granule)?;
        let slots = page.records::<AtomicU32>().as_ptr().cast_mut();
        // SAFETY: a region has an entry for each of its pages.
        let entry = unsafe { &*region.add((address as u32 >> shift) as usize) };
        // If another thread was first, our page stays empty.
        let _ = entry.compare_exchange(ptr::null_mut(), slots, AcqRel, Acquire);
        self.find(address)
    }

    /// Returns the array of pages for the region of `address`, and maps it if there is none.
    fn region(
        &self,
        ledger: &LedgerWriter,
        address: usize,
        bytes: usize,
    ) -> Option<*mut PageEntry> {
        let Some(cell) = self.regions.get(address >> REGION_BITS) else {
            return ledger.fail(TraceFailure::Address);
        };
        if cell.load(Acquire).is_null() {
            let Some(ours) = kernel::map_private(bytes) else {
                return ledger.fail(TraceFailure::Memory);
            };
            if cell.compare_exchange(ptr::null_mut(), ours.as_ptr(), AcqRel, Acquire).is_err() {
                // SAFETY: nobody else has seen our mapping.
                unsafe { kernel::unmap(ours.as_ptr(), bytes) };
            }
        }
        Some(cell.load(Acquire))
    }
}
