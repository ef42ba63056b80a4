//! Recognises a stack that this thread has had before, without unwinding it.
//!
//! An entry lists the positions of all words that unwinding depended on, with a checksum of what
//! they held. Reading those again is a run of independent loads, where unwinding is a chain of
//! dependent ones with a branch at each. Programs repeat themselves, so the entry to try first is
//! one that has followed the previous entry before. The cache may drop any entry.

use super::step::{Registers, UnwindInputs};
use crate::preload::kernel;

/// The first size of the arena that holds the entries. A full arena is replaced by an empty one of
/// twice the size.
const FIRST_BYTES: usize = 16 << 10;

/// The size at which the arena stops doubling.
const MOST_BYTES: usize = 16 << 20;

/// The number of bytes of the arena for each bucket of the index.
const BYTES_PER_BUCKET: usize = 64;

/// The number of successors that an entry remembers.
const SUCCESSORS: usize = 4;

/// The number of words that a cached stack may depend on.
const MOST_WORDS: usize = 512;

/// The number of positions in a group. Whole groups mean fewer lengths, and so fewer missed
/// branches.
const GROUP: usize = 8;

/// The checksum multiplies the words of a group in pairs, after adding one of these to the first of
/// each, so that their order matters. Each fits into an instruction.
const PAIR_KEYS: [u64; GROUP / 2] = [0x6a09_e667, 0x3c6e_f373, 0x510e_527f, 0x71b5_4a33];

/// The offsets of entries in the arena, the latest first. The entry at offset 0 matches no stack.
type Bucket = [u32; 4];

/// The positions of words on the stack, counted in words from the innermost return address. The
/// last group of an entry is padded with 0.
type PositionGroup = [u16; GROUP];

/// One cached stack. In the arena it is followed by its [`PositionGroup`]s.
#[repr(C)]
struct StackCacheEntry<V> {
    key: StackKey,
    checksum: u64,
    value: V,
    /// The number of [`PositionGroup`]s.
    groups: u32,
    /// All ones if the innermost frame pointer matters, and otherwise 0.
    frame_pointer_mask: i32,
    /// The offsets of the entries that last followed this one, by the top bits of their keys. They
    /// save a look at the index.
    successors: [u32; SUCCESSORS],
}

/// A hash of the innermost frame, and of all else besides the stack that a value depends on. It is
/// never 0. Several stacks can have the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StackKey(u64);

impl StackKey {
    #[inline(always)]
    pub fn new(innermost: Registers, context: u64) -> Self {
        let stack_pointer = (innermost.stack_pointer as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let return_address = (innermost.return_address as u64).wrapping_mul(0xe703_7ed1_a0b4_28db);
        Self((stack_pointer ^ context).wrapping_add(return_address) | 1)
    }
}

/// A cache from stacks to values. All zeroes is an empty cache with no mapping, and
/// [`StackCache::prepare`] makes it usable.
pub struct StackCache<V> {
    /// The start of the one mapping, which holds the arena and then the index.
    arena: *mut StackCacheEntry<V>,
    index: *mut Bucket,
    /// The size of the arena.
    bytes: usize,
    used: usize,
    /// The offset of the entry that was found or inserted last.
    previous: u32,
}

impl<V: Copy> StackCache<V> {
    /// Gives the cache a mapping if it has none. `None` means that there was no memory.
    pub fn prepare(&mut self) -> Option<()> {
        if self.arena.is_null() { self.replace_arena() } else { Some(()) }
    }

    /// Returns the value for the stack from `innermost` outwards, if that stack has followed the
    /// previous one before.
    ///
    /// # Safety
    /// The cache must be prepared. `innermost` must be a frame of this thread, and `key` its key.
    #[inline(always)]
    pub unsafe fn find(&mut self, key: StackKey, innermost: Registers) -> Option<V> {
        let slot = (key.0 >> (64 - SUCCESSORS.ilog2())) as usize;
        // SAFETY: the caller guarantees the mapping and the key. `previous`, the successors and the
        // buckets hold only offsets of entries. An entry that matches has a key, and so a value.
        unsafe {
            let previous = self.arena.byte_add(self.previous as usize);
            let successor = &raw mut (*previous).successors[slot];
            if !self.matches(*successor, key, innermost) {
                *successor = self.search(self.bucket(key, self.previous.into()), key, innermost)?;
            }
            self.previous = *successor;
            Some((*self.arena.byte_add(self.previous as usize)).value)
        }
    }

    /// Stores the value of a stack that [`StackCache::find`] did not know, as a successor of the
    /// previous stack. `hash` tells the stack from others with the same key.
    ///
    /// # Safety
    /// As for `find`. In addition, the words of `inputs` must be readable whenever `key` comes
    /// again.
    pub unsafe fn insert(
        &mut self,
        key: StackKey,
        innermost: Registers,
        hash: u64,
        inputs: UnwindInputs,
        value: V,
    ) -> Option<()> {
        // SAFETY: the caller guarantees the mapping, the key and the words. Each bucket is looked
        // up just before its use, so it is in the current index even if `add` has replaced the
        // arena.
        unsafe {
            let offset = match self.search(self.bucket(key, hash), key, innermost) {
                Some(offset) => offset,
                None => {
                    let offset = self.add(key, innermost, inputs, value)?;
                    push_front(&mut *self.bucket(key, hash), offset);
                    offset
                }
            };
            push_front(&mut *self.bucket(key, self.previous.into()), offset);
            self.previous = offset;
        }
        Some(())
    }

    /// Returns the bucket for a key and for either a stack's hash or the previous entry's offset.
    #[inline(always)]
    fn bucket(&self, key: StackKey, other: u64) -> *mut Bucket {
        let hash = (key.0 ^ other).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        self.index.wrapping_add(hash as usize & (self.bytes / BYTES_PER_BUCKET - 1))
    }

    /// Returns the offset of the entry in `bucket` that matches the stack.
    ///
    /// # Safety
    /// As for `find`, and `bucket` must be in the current index.
    #[inline(never)]
    unsafe fn search(
        &self,
        bucket: *const Bucket,
        key: StackKey,
        innermost: Registers,
    ) -> Option<u32> {
        // SAFETY: the caller guarantees the bucket, which holds only offsets of entries.
        unsafe { (*bucket).into_iter().find(|&offset| self.matches(offset, key, innermost)) }
    }

    /// Returns whether the entry at `offset` is for the stack from `innermost` outwards.
    ///
    /// # Safety
    /// As for `find`, and `offset` must be that of an entry.
    #[inline(always)]
    unsafe fn matches(&self, offset: u32, key: StackKey, innermost: Registers) -> bool {
        // SAFETY: the caller guarantees the offset. The words of an entry with this key are
        // readable, as the caller of `insert` guaranteed.
        unsafe {
            let entry = self.arena.byte_add(offset as usize);
            (*entry).key == key && checksum(entry, innermost) == (*entry).checksum
        }
    }

    /// Appends an entry to the arena, and returns its offset. It returns `None` for a stack whose
    /// words are too many or too far apart.
    ///
    /// # Safety
    /// As for `insert`.
    unsafe fn add(
        &mut self,
        key: StackKey,
        innermost: Registers,
        inputs: UnwindInputs,
        value: V,
    ) -> Option<u32> {
        if inputs.words.len() > MOST_WORDS {
            return None;
        }
        let groups = inputs.words.len().div_ceil(GROUP);
        let size = size_of::<StackCacheEntry<V>>() + groups * size_of::<PositionGroup>();
        if self.used + size > self.bytes {
            self.replace_arena()?;
        }
        let offset = self.used;
        let entry = self.arena.wrapping_byte_add(offset);
        let positions = entry.wrapping_add(1).cast::<u16>();
        // SAFETY: the arena has `size` bytes free, for the entry and its groups.
        unsafe { positions.write_bytes(0, groups * GROUP) };
        for (index, word) in inputs.words.iter().enumerate() {
            let distance = word.address.checked_sub(innermost.stack_pointer - 8)?;
            if distance % 8 != 0 {
                return None;
            }
            let position = u16::try_from(distance / 8).ok()?;
            // SAFETY: the groups have a position for each word.
            unsafe { positions.add(index).write(position) };
        }
        // SAFETY: the entry's space is free and aligned, its positions have been written, and the
        // caller guarantees that their words are readable.
        unsafe {
            entry.write(StackCacheEntry {
                key,
                checksum: 0,
                value,
                groups: groups as u32,
                frame_pointer_mask: if inputs.needs_frame_pointer { !0 } else { 0 },
                successors: [0; SUCCESSORS],
            });
            (*entry).checksum = checksum(entry, innermost);
        }
        self.used += size;
        Some(offset as u32)
    }

    /// Drops all entries, and maps an empty arena of the next size.
    fn replace_arena(&mut self) -> Option<()> {
        let with_index = |bytes: usize| bytes + bytes / BYTES_PER_BUCKET * size_of::<Bucket>();
        let bytes = (self.bytes * 2).clamp(FIRST_BYTES, MOST_BYTES);
        let arena = kernel::map_private::<StackCacheEntry<V>>(with_index(bytes))?.as_ptr();
        if !self.arena.is_null() {
            // SAFETY: only this cache refers to the old mapping, and it is about to drop its
            // pointers.
            unsafe { kernel::unmap(self.arena, with_index(self.bytes)) };
        }
        let index = arena.wrapping_byte_add(bytes).cast();
        *self = Self { arena, index, bytes, used: size_of::<StackCacheEntry<V>>(), previous: 0 };
        Some(())
    }
}

/// Puts `offset` first in a bucket, and drops the oldest one.
fn push_front(bucket: &mut Bucket, offset: u32) {
    bucket.rotate_right(1);
    bucket[0] = offset;
}

/// Returns the checksum of the words that are at an entry's positions now.
///
/// # Safety
/// The entry's groups must follow it, and the words at their positions must be readable.
#[inline(always)]
unsafe fn checksum<V>(entry: *const StackCacheEntry<V>, innermost: Registers) -> u64 {
    let words = (innermost.stack_pointer - 8) as *const u64;
    // SAFETY: the caller guarantees the entry, and that its groups follow it.
    let (groups, frame_pointer_mask) = unsafe {
        let StackCacheEntry { groups, frame_pointer_mask, .. } = *entry;
        let first = entry.add(1).cast::<PositionGroup>();
        (core::slice::from_raw_parts(first, groups as usize), frame_pointer_mask)
    };
    let mut sum = innermost.frame_pointer as u64 & i64::from(frame_pointer_mask) as u64;
    for positions in groups {
        // SAFETY: the caller guarantees that the word at each position is readable.
        let word = |index: usize| unsafe { words.add(positions[index].into()).read_unaligned() };
        let terms = (0..GROUP / 2).map(|pair| {
            word(2 * pair).wrapping_add(PAIR_KEYS[pair]).wrapping_mul(word(2 * pair + 1))
        });
        sum =
            terms.fold(0, u64::wrapping_add).wrapping_add(sum.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    }
    sum
}
