//! A hash table from non-zero words to small values, for one thread, outside the program's heap.

use core::ptr;

use super::kernel;

const FIRST_CAPACITY: usize = 256;

/// All zeroes is an empty table with no room; [`Table::clear`] makes it usable.
pub struct Table<V> {
    entries: *mut Entry<V>,
    /// The capacity, a power of two, less one.
    mask: usize,
    length: usize,
}

#[derive(Clone, Copy)]
struct Entry<V> {
    key: u64,
    value: V,
}

impl<V: Copy> Table<V> {
    /// # Safety
    /// [`Table::clear`] must have succeeded once.
    #[inline(always)]
    pub unsafe fn get(&self, key: u64) -> Option<V> {
        // SAFETY: the table has room (the caller's promise), and an entry with a key has a value.
        unsafe {
            let entry = self.entry_for(key);
            ((*entry).key != 0).then(|| (*entry).value)
        }
    }

    /// Adds a key that is not there yet. `None` means that there was no memory.
    pub fn insert(&mut self, key: u64, value: V) -> Option<()> {
        // A third full at most, since a second probe is a branch that cannot be predicted.
        if self.length * 3 >= self.mask {
            self.grow()?;
        }
        // SAFETY: the table has room, and free entries.
        unsafe { self.entry_for(key).write(Entry { key, value }) };
        self.length += 1;
        Some(())
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        (!self.entries.is_null()).then_some(())?;
        // SAFETY: the table has room and free entries, and an entry with a key has a value.
        unsafe {
            let value = self.get(key)?;
            let mut index = self.entry_for(key).offset_from_unsigned(self.entries);
            (*self.entries.add(index)).key = 0;
            self.length -= 1;
            // Those after it may have been pushed past its place.
            loop {
                index = (index + 1) & self.mask;
                if (*self.entries.add(index)).key == 0 {
                    return Some(value);
                }
                let entry = self.entries.add(index).read();
                (*self.entries.add(index)).key = 0;
                self.entry_for(entry.key).write(entry);
            }
        }
    }

    pub fn values(&self) -> impl Iterator<Item = V> {
        let capacity = if self.entries.is_null() { 0 } else { self.mask + 1 };
        // SAFETY: the indices are within the mapping, and an entry with a key has a value.
        (0..capacity).filter_map(|index| unsafe {
            let entry = self.entries.add(index);
            ((*entry).key != 0).then(|| (*entry).value)
        })
    }

    pub fn clear(&mut self) -> Option<()> {
        if self.entries.is_null() {
            return self.grow();
        }
        // SAFETY: the mapping has this many entries.
        unsafe { ptr::write_bytes(self.entries, 0, self.mask + 1) };
        self.length = 0;
        Some(())
    }

    /// The key's entry, or the free one where it belongs.
    #[inline(always)]
    unsafe fn entry_for(&self, key: u64) -> *mut Entry<V> {
        let mut index = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize;
        loop {
            // SAFETY: the masked index is within the mapping.
            let (entry, found) = unsafe {
                let entry = self.entries.add(index & self.mask);
                (entry, (*entry).key)
            };
            if found == key || found == 0 {
                return entry;
            }
            index += 1;
        }
    }

    fn grow(&mut self) -> Option<()> {
        let old = self.entries;
        let old_capacity = if old.is_null() { 0 } else { self.mask + 1 };
        let capacity = FIRST_CAPACITY.max(old_capacity * 2);
        self.entries = kernel::map_private(capacity * size_of::<Entry<V>>())?.as_ptr();
        self.mask = capacity - 1;
        // SAFETY: the old mapping has `old_capacity` entries, and nothing else refers to it.
        unsafe {
            for entry in (0..old_capacity).map(|index| old.add(index)) {
                if (*entry).key != 0 {
                    self.entry_for((*entry).key).write(*entry);
                }
            }
            if !old.is_null() {
                kernel::unmap(old, old_capacity * size_of::<Entry<V>>());
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_entries_as_it_grows_and_drops_them_when_cleared() {
        let mut table = Table { entries: ptr::null_mut(), mask: 0, length: 0 };
        table.clear().unwrap();
        for key in 1..=10_000u64 {
            table.insert(key << 12, key).unwrap();
        }
        // SAFETY: the table has been cleared.
        let get = |table: &Table<u64>, key| unsafe { table.get(key) };
        assert!((1..=10_000).all(|key| get(&table, key << 12) == Some(key)));
        assert_eq!(get(&table, 1), None);
        (2..=10_000).step_by(2).for_each(|key| assert_eq!(table.remove(key << 12), Some(key)));
        assert!((1..=10_000).all(|key| get(&table, key << 12).is_some() == (key % 2 == 1)));
        table.clear().unwrap();
        assert_eq!(get(&table, 1 << 12), None);
    }
}
