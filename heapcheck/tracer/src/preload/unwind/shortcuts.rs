//! Recognises a stack that this thread has had before, without unwinding it.
//!
//! A shortcut lists the places of all words that unwinding depended on, with a checksum of what
//! they held. Reading those again is a run of independent loads, where unwinding is a chain of
//! dependent ones with a branch at each. Programs repeat themselves, so the shortcut to try is
//! one that has followed the previous one before. All of this is a cache, and may lose anything.

use super::step::{Registers, Word};
use crate::preload::kernel;

/// Sizes of the store of shortcuts. When it is full it starts afresh, twice as large.
const FIRST_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 16 << 20;
/// The index has a bucket for this many bytes of the store.
const BYTES_PER_BUCKET: usize = 64;

const FOLLOWERS: usize = 4;

const MOST_WORDS: usize = 512;
/// Places come in groups, filled up with 0. Fewer lengths make for fewer missed branches.
const GROUP: usize = 8;

/// The factor of each word of a group, in the checksum. They fit into an instruction.
const FACTORS: [u64; GROUP] = [
    0x6a09_e667,
    0x5be0_cd19,
    0x3c6e_f373,
    0x510e_527f,
    0x71b5_4a33,
    0x428a_2f99,
    0x7137_4491,
    0x59f1_11f1,
];

/// Offsets of shortcuts in the store, the latest first. At 0 is one that never fits.
type Bucket = [u32; 4];
/// In words, from the word below the innermost frame's stack pointer.
type Places = [u16; GROUP];

/// In the store, `groups` of [`Places`] follow it.
#[repr(C)]
struct Shortcut<V> {
    start: Start,
    checksum: u64,
    value: V,
    groups: u32,
    /// All ones if the innermost frame pointer matters.
    frame_pointer_mask: i32,
    /// Those that have followed it last, by a few bits of their start. They spare a look at the index.
    followers: [u32; FOLLOWERS],
}

/// A hash of the innermost frame, and of all else besides the stack that a value depends on. Never 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Start(u64);

impl Start {
    #[inline(always)]
    pub fn new(at: Registers, context: u64) -> Self {
        let stack_pointer = (at.stack_pointer as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let return_address = (at.return_address as u64).wrapping_mul(0xe703_7ed1_a0b4_28db);
        Self((stack_pointer ^ context).wrapping_add(return_address) | 1)
    }
}

/// All zeroes is empty, with no room; [`Shortcuts::prepare`] makes it usable.
pub struct Shortcuts<V> {
    /// One mapping has the store, and then the index.
    store: *mut Shortcut<V>,
    index: *mut Bucket,
    bytes: usize,
    used: usize,
    previous: u32,
}

impl<V: Copy> Shortcuts<V> {
    pub fn prepare(&mut self) -> Option<()> {
        if self.store.is_null() { self.start_afresh() } else { Some(()) }
    }

    /// The value for the stack from `at` outwards, if a shortcut to it is at hand.
    ///
    /// # Safety
    /// It must be prepared, and `start` be that of `at`, a frame of this thread.
    #[inline(always)]
    pub unsafe fn find(&mut self, start: Start, at: Registers) -> Option<V> {
        // SAFETY: the caller's promise, and all offsets are those of shortcuts.
        unsafe {
            let previous = self.store.byte_add(self.previous as usize);
            let follower =
                &raw mut (*previous).followers[(start.0 >> (64 - FOLLOWERS.ilog2())) as usize];
            if !self.fits(*follower, start, at) {
                *follower = self.fitting(self.bucket(start, self.previous.into()), start, at)?;
            }
            self.previous = *follower;
            Some((*self.store.byte_add(self.previous as usize)).value)
        }
    }

    /// Notes the value of a stack that [`Shortcuts::find`] did not know. `hash` tells it from others
    /// with the same start, and `words` are those that its frames depend on.
    ///
    /// # Safety
    /// As for `find`. And whenever this start comes again, the words must be readable.
    pub unsafe fn remember(
        &mut self,
        (start, at, hash): (Start, Registers, u64),
        words: &[Word],
        needs_frame_pointer: bool,
        value: V,
    ) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let offset = match self.fitting(self.bucket(start, hash), start, at) {
                Some(offset) => offset,
                None => {
                    let offset = self.add(start, at, words, needs_frame_pointer, value)?;
                    push(&mut *self.bucket(start, hash), offset);
                    offset
                }
            };
            push(&mut *self.bucket(start, self.previous.into()), offset);
            self.previous = offset;
        }
        Some(())
    }

    #[inline(always)]
    fn bucket(&self, start: Start, other: u64) -> *mut Bucket {
        let hash = (start.0 ^ other).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        self.index.wrapping_add(hash as usize & (self.bytes / BYTES_PER_BUCKET - 1))
    }

    #[inline(never)]
    unsafe fn fitting(&self, bucket: *const Bucket, start: Start, at: Registers) -> Option<u32> {
        // SAFETY: buckets have only offsets of shortcuts.
        unsafe { (*bucket).into_iter().find(|&offset| self.fits(offset, start, at)) }
    }

    #[inline(always)]
    unsafe fn fits(&self, offset: u32, start: Start, at: Registers) -> bool {
        // SAFETY: the offset is that of a shortcut, and one with this start has readable words.
        unsafe {
            let shortcut = self.store.byte_add(offset as usize);
            (*shortcut).start == start && checksum(shortcut, at) == (*shortcut).checksum
        }
    }

    unsafe fn add(
        &mut self,
        start: Start,
        at: Registers,
        words: &[Word],
        needs_frame_pointer: bool,
        value: V,
    ) -> Option<u32> {
        let groups = (words.len() <= MOST_WORDS).then(|| words.len().div_ceil(GROUP))?;
        let size = size_of::<Shortcut<V>>() + groups * size_of::<Places>();
        if self.used + size > self.bytes {
            self.start_afresh()?;
        }
        // SAFETY: the store has room for the shortcut and its places, whose words are readable.
        unsafe {
            let shortcut = self.store.byte_add(self.used);
            let places = shortcut.add(1).cast::<u16>();
            places.write_bytes(0, groups * GROUP);
            for (index, word) in words.iter().enumerate() {
                let distance = word.address.checked_sub(at.stack_pointer - 8)?;
                (distance % 8 == 0).then_some(())?;
                places.add(index).write((distance / 8).try_into().ok()?);
            }
            let (groups, frame_pointer_mask) = (groups as u32, -i32::from(needs_frame_pointer));
            shortcut.write(Shortcut {
                start,
                checksum: 0,
                value,
                groups,
                frame_pointer_mask,
                followers: [0; _],
            });
            (*shortcut).checksum = checksum(shortcut, at);
        }
        self.used += size;
        Some((self.used - size) as u32)
    }

    fn start_afresh(&mut self) -> Option<()> {
        let with_index = |bytes: usize| bytes + bytes / BYTES_PER_BUCKET * size_of::<Bucket>();
        let bytes = (self.bytes * 2).clamp(FIRST_BYTES, MOST_BYTES);
        let store = kernel::map_private::<Shortcut<V>>(with_index(bytes))?.as_ptr();
        if !self.store.is_null() {
            // SAFETY: nothing else refers to the old mapping.
            unsafe { kernel::unmap(self.store, with_index(self.bytes)) };
        }
        let index = store.wrapping_byte_add(bytes).cast();
        *self = Self { store, index, bytes, used: size_of::<Shortcut<V>>(), previous: 0 };
        Some(())
    }
}

fn push(bucket: &mut Bucket, offset: u32) {
    bucket.rotate_right(1);
    bucket[0] = offset;
}

/// # Safety
/// The shortcut's places must follow it, and the words at those be readable.
#[inline(always)]
unsafe fn checksum<V>(shortcut: *const Shortcut<V>, at: Registers) -> u64 {
    let words = (at.stack_pointer - 8) as *const u64;
    // SAFETY: the caller's promise.
    unsafe {
        let Shortcut { groups, frame_pointer_mask, .. } = *shortcut;
        let groups = core::slice::from_raw_parts(shortcut.add(1).cast::<Places>(), groups as usize);
        let mut sum = at.frame_pointer as u64 & i64::from(frame_pointer_mask) as u64;
        for places in groups {
            let word = |index: usize| words.add(places[index].into()).read_unaligned();
            let terms = (0..GROUP).map(|index| word(index).wrapping_mul(FACTORS[index]));
            sum = terms
                .fold(0, u64::wrapping_add)
                .wrapping_add(sum.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        }
        sum
    }
}
