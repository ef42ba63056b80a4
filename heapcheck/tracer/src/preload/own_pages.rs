//! Gives a static whole pages of its own, whatever their size, so that the kernel can wipe it alone.
//!
//! An older loader aligns a library only to a page, so the static has margins in place of a greater
//! alignment.

use super::arch::{SMALLEST_PAGE, page_size};
use crate::ledger::LARGEST_PAGE;

/// The first and the last field of such a static, which must be aligned to the smallest page.
pub type Margin = [u8; LARGEST_PAGE - SMALLEST_PAGE];

/// Returns the start and the size of the pages that have all of the static but its margins.
pub fn of<T>(value: &T) -> (usize, usize) {
    let address = core::ptr::from_ref(value) as usize;
    let start = address.next_multiple_of(page_size());
    (start, ((address + size_of::<T>()) & !(page_size() - 1)) - start)
}
