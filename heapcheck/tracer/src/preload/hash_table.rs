//! A hash table from non-zero integers to small values, for one thread, outside the program's heap.

use core::ptr;

use super::kernel;

const FIRST_CAPACITY: usize = 256;

/// An integer that can be a key, unless it is 0.
pub trait Key: Copy + PartialEq {
    const ZERO: Self;

    /// Returns a word that depends on all bits of the key.
    fn fold(self) -> u64;
}

impl Key for u64 {
    const ZERO: Self = 0;

    #[inline(always)]
    fn fold(self) -> u64 {
        self
    }
}

impl Key for u128 {
    const ZERO: Self = 0;

    fn fold(self) -> u64 {
        self as u64 ^ ((self >> 64) as u64).wrapping_mul(0xa076_1d64_78bd_642f)
    }
}

/// A table with linear probing. All zeroes is an empty one with no mapping, and
/// [`HashTable::clear`] makes it usable.
pub struct HashTable<V, K = u64> {
    entries: *mut Entry<V, K>,
    /// The capacity, a power of two, less one.
    mask: usize,
    length: usize,
}

/// A key and its value. While the key is 0 the entry is free, and its value may be invalid.
#[derive(Clone, Copy)]
struct Entry<V, K> {
    key: K,
    value: V,
}

impl<V: Copy, K: Key> HashTable<V, K> {
    /// Returns the value of `key`.
    ///
    /// # Safety
    /// [`HashTable::clear`] must have succeeded once.
    #[inline(always)]
    pub unsafe fn get(&self, key: K) -> Option<V> {
        // SAFETY: the caller guarantees that the table has its mapping.
        unsafe { Self::read(self.entry_for(key)) }.map(|entry| entry.value)
    }

    /// Adds a key that is not there yet. `None` means that there was no memory.
    pub fn insert(&mut self, key: K, value: V) -> Option<()> {
        // The table is at most a third full, since a second probe is a branch that cannot be
        // predicted.
        if self.length * 3 >= self.mask {
            self.grow()?;
        }
        // SAFETY: a table without a mapping has a mask of 0, and so has just been given one.
        unsafe { self.entry_for(key).write(Entry { key, value }) };
        self.length += 1;
        Some(())
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&mut self, key: K) -> Option<V> {
        if self.entries.is_null() {
            return None;
        }
        // SAFETY: the table has its mapping, into which `entry_for` points.
        let mut index = unsafe { self.entry_for(key).offset_from_unsigned(self.entries) };
        // SAFETY: the index is that of an entry.
        let removed = unsafe { self.take(index) }?;
        self.length -= 1;
        // The entries that follow may have been pushed past the removed one, so they are placed
        // again.
        loop {
            index = (index + 1) & self.mask;
            // SAFETY: the masked index is within the mapping.
            let Some(entry) = (unsafe { self.take(index) }) else { return Some(removed.value) };
            // SAFETY: the table has its mapping.
            unsafe { self.entry_for(entry.key).write(entry) };
        }
    }

    /// Returns all values, in no particular order.
    pub fn values(&self) -> impl Iterator<Item = V> {
        // SAFETY: an index below the capacity is within the mapping.
        let read = |index| unsafe { Self::read(self.entries.add(index)) };
        (0..self.capacity()).filter_map(read).map(|entry| entry.value)
    }

    /// Empties the table, and gives it a mapping if it has none. `None` means that there was no
    /// memory.
    pub fn clear(&mut self) -> Option<()> {
        if self.entries.is_null() {
            return self.grow();
        }
        // SAFETY: the mapping has this many entries.
        unsafe { ptr::write_bytes(self.entries, 0, self.mask + 1) };
        self.length = 0;
        Some(())
    }

    fn capacity(&self) -> usize {
        if self.entries.is_null() { 0 } else { self.mask + 1 }
    }

    /// Returns a copy of an entry, unless it is free.
    ///
    /// # Safety
    /// `entry` must point into a table's mapping.
    #[inline(always)]
    unsafe fn read(entry: *const Entry<V, K>) -> Option<Entry<V, K>> {
        // SAFETY: the key is always valid, and the value is read only if the key says that it is
        // set.
        unsafe { if (*entry).key == K::ZERO { None } else { Some(*entry) } }
    }

    /// Frees the entry at `index`, and returns what it held.
    ///
    /// # Safety
    /// `index` must be below the capacity.
    unsafe fn take(&mut self, index: usize) -> Option<Entry<V, K>> {
        // SAFETY: the caller guarantees that the index is within the mapping.
        unsafe {
            let entry = Self::read(self.entries.add(index))?;
            (*self.entries.add(index)).key = K::ZERO;
            Some(entry)
        }
    }

    /// Returns the key's entry, or the free one where it belongs.
    ///
    /// # Safety
    /// The table must have a mapping.
    #[inline(always)]
    unsafe fn entry_for(&self, key: K) -> *mut Entry<V, K> {
        let mut index = (key.fold().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36) as usize;
        loop {
            // SAFETY: the masked index is within the mapping.
            let (entry, found) = unsafe {
                let entry = self.entries.add(index & self.mask);
                (entry, (*entry).key)
            };
            if found == key || found == K::ZERO {
                return entry;
            }
            index += 1;
        }
    }

    /// Moves the entries to a mapping of twice the size.
    fn grow(&mut self) -> Option<()> {
        let (old, old_capacity) = (self.entries, self.capacity());
        let capacity = FIRST_CAPACITY.max(old_capacity * 2);
        self.entries = kernel::map_private(capacity * size_of::<Entry<V, K>>())?.as_ptr();
        self.mask = capacity - 1;
        for index in 0..old_capacity {
            // SAFETY: the old mapping has `old_capacity` entries.
            if let Some(entry) = unsafe { Self::read(old.add(index)) } {
                // SAFETY: the table has its new mapping.
                unsafe { self.entry_for(entry.key).write(entry) };
            }
        }
        if !old.is_null() {
            // SAFETY: nothing refers to the old mapping any more.
            unsafe { kernel::unmap(old, old_capacity * size_of::<Entry<V, K>>()) };
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_entries_as_it_grows_and_drops_them_when_cleared() {
        let mut table = HashTable { entries: ptr::null_mut(), mask: 0, length: 0 };
        table.clear().unwrap();
        for key in 1..=10_000u64 {
            table.insert(key << 12, key).unwrap();
        }
        // SAFETY: the table has been cleared.
        let get = |table: &HashTable<u64>, key| unsafe { table.get(key) };
        assert!((1..=10_000).all(|key| get(&table, key << 12) == Some(key)));
        assert_eq!(get(&table, 1), None);
        (2..=10_000).step_by(2).for_each(|key| assert_eq!(table.remove(key << 12), Some(key)));
        assert!((1..=10_000).all(|key| get(&table, key << 12).is_some() == (key % 2 == 1)));
        table.clear().unwrap();
        assert_eq!(get(&table, 1 << 12), None);
    }
}
