//! The block table's entries: four bytes for each granule of address in which a block may start.
//!
//! ```text
//! | site (23 bits) | upper half (1) | size, or LARGE (8) |     a block
//! | 24 bits of a large block's size | OVERFLOW (8)       |     the two slots after it
//! ```
//!
//! A large block covers the granules of its overflow slots, so no other block needs them. They
//! are recognisable, which lets a release be one store and leave them behind.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The number of slots per page in which a block may start.
pub const PER_PAGE: usize = 1024;
/// The largest site id that fits a slot.
pub const MAX_SITE: u32 = (1 << 23) - 1;

const LARGE: u32 = 255;
const OVERFLOW: u32 = 254;

/// A slot and the two that its size may overflow into.
pub type Slots = [AtomicU32; 3];

/// A live block, as its slots describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The id of the site that allocated the block, from 1 to [`MAX_SITE`].
    pub site: u32,
    /// Whether the block starts half-way through its granule.
    pub upper_half: bool,
    pub size: u64,
}

impl Block {
    /// Writes the block to its slots, the first one last.
    #[inline(always)]
    pub fn store(self, slots: &Slots) {
        let code = if self.size < u64::from(OVERFLOW) {
            self.size as u32
        } else {
            slots[1].store((self.size as u32) << 8 | OVERFLOW, Relaxed);
            slots[2].store(((self.size >> 24) as u32) << 8 | OVERFLOW, Relaxed);
            LARGE
        };
        let word = self.site << 9 | u32::from(self.upper_half) << 8 | code;
        slots[0].store(word, Release);
    }

    /// Reads the block that starts in the first of `slots`, if one does.
    #[inline(always)]
    pub fn load(slots: &Slots) -> Option<Self> {
        let first = slots[0].load(Acquire);
        Self::decode([first, slots[1].load(Relaxed), slots[2].load(Relaxed)])
    }

    /// Decodes the block that starts in the first of three slots, if one does.
    #[inline(always)]
    pub fn decode([first, low, high]: [u32; 3]) -> Option<Self> {
        let size = match first & 0xff {
            OVERFLOW => return None,
            LARGE => u64::from(low >> 8) | u64::from(high >> 8) << 24,
            small => u64::from(small),
        };
        (first >> 9 != 0).then_some(Self { site: first >> 9, upper_half: first & 0x100 != 0, size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_comes_back() {
        for size in (0..600).chain([1 << 24, (4 << 30) + 7, (1 << 47) - 1]) {
            for (site, upper_half) in [(1, false), (MAX_SITE, true)] {
                let slots = Slots::default();
                let block = Block { site, upper_half, size };
                block.store(&slots);
                assert_eq!(Block::load(&slots), Some(block));
            }
        }
    }

    #[test]
    fn overflow_left_behind_is_not_a_block() {
        let slots = Slots::default();
        Block { site: 7, upper_half: false, size: u64::MAX >> 17 }.store(&slots);
        let [_, low, high] = slots.map(AtomicU32::into_inner);
        assert_eq!(Block::decode([0, low, high]), None);
        assert_eq!(Block::decode([low, high, 0]), None);
        assert_eq!(Block::decode([high, 0, 0]), None);
    }
}
