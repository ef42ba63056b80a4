//! Says which values a block holds, and which of them are in use.

use std::rc::Rc;

use crate::observe::scan::pages::Pages;
use crate::observe::types::Type;

/// A block, or a variable, as a row of slots of one type.
#[derive(Clone)]
pub struct View {
    pub element: Rc<Type>,
    /// The address of the first slot.
    pub start: u64,
    pub slots: Slots,
}

#[derive(Clone, Copy)]
pub enum Slots {
    /// There is one value.
    One,
    /// So many slots are in use from `head` on, and the first follows the last.
    Ring { head: u64, length: u64, capacity: u64 },
    /// hashbrown's, which lie in reverse order before a control byte for each.
    Table { buckets: u64, items: u64 },
    /// Those of a container whose length is nowhere to be found.
    Unknown,
    /// The type is that of a pointer to a larger block. The rest may be more of the same.
    Guessed,
}

impl Slots {
    pub fn all(length: u64) -> Self {
        Self::Ring { head: 0, length, capacity: length }
    }
}

impl View {
    pub fn one(element: Rc<Type>, start: u64) -> Self {
        Self { element, start, slots: Slots::One }
    }

    /// Returns the address of the slot that has an address, unless that is known not to be in use.
    pub fn slot(&self, address: u64, pages: &mut Pages) -> Option<u64> {
        let size = self.element.size;
        let index = address.checked_sub(self.start)?.checked_div(size)?;
        let is_in_use = match self.slots {
            Slots::One => index == 0,
            Slots::Ring { head, length, capacity } => {
                index < capacity && (index + capacity - head % capacity) % capacity < length
            }
            Slots::Table { buckets, .. } => {
                const VACANT: u64 = 0x80;
                let control = self.start + buckets * size;
                index < buckets && pages.word(control + buckets - 1 - index) & VACANT == 0
            }
            Slots::Unknown | Slots::Guessed => true,
        };
        is_in_use.then_some(self.start + index * size)
    }

    /// Returns the bytes that hold elements, if it is a container's buffer.
    pub fn used(&self) -> Option<u64> {
        match self.slots {
            Slots::Ring { length: count, .. } | Slots::Table { items: count, .. } => {
                Some(count * self.element.size)
            }
            Slots::One | Slots::Unknown | Slots::Guessed => None,
        }
    }
}
