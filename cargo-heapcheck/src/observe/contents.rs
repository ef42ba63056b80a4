//! Watches the insides of long-lived blocks, to see a container use up its spare capacity.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use super::heap::{Block, Heap};
use crate::model::error::MeasureError;
use crate::model::units::SiteId;
use crate::os::memory::Memory;

/// The most blocks that are watched. Spare capacity is in the largest, so those are chosen.
const MOST_BLOCKS: usize = 2048;
/// The most bytes that are watched in one block.
const MOST_BYTES_EACH: u64 = 16 << 20;
/// The most bytes that are watched in all blocks together.
const MOST_BYTES: u64 = 64 << 20;

const WORD: usize = size_of::<usize>();

struct WatchedBlock {
    /// A number that tells this block from a later one with the same address, size and site.
    number: u64,
    /// The contents when the block was last read.
    latest: Vec<u8>,
    /// Which bytes have been seen to differ. It is empty until one does.
    written: Vec<bool>,
}

/// Copies of a process's largest blocks, to compare their contents with.
pub struct Contents {
    memory: Memory,
    watched: FxHashMap<Block, WatchedBlock>,
    last_number: u64,
    /// Whether every block has been read whole each time.
    pub is_complete: bool,
}

impl Contents {
    /// Starts watching a process. This fails where the system does not let a process read its
    /// child's memory.
    pub fn open(pid: u32) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::open(pid)?,
            watched: FxHashMap::default(),
            last_number: 0,
            is_complete: true,
        })
    }

    /// Counts the bytes that have changed for the first time since the last call, by site and by a
    /// number for each block.
    pub fn first_writes(
        &mut self,
        heap: &mut Heap,
        mut is_watched: impl FnMut(SiteId) -> bool,
    ) -> Result<BTreeMap<(SiteId, u64), u64>, MeasureError> {
        let mut before = std::mem::take(&mut self.watched);
        let mut writes = BTreeMap::new();
        let mut room = MOST_BYTES;
        let blocks = largest_blocks(heap)?;
        self.is_complete &= blocks.len() < MOST_BLOCKS;
        for block in blocks {
            let site = heap.site_of(block.ledger_site)?;
            let length = block.size.min(MOST_BYTES_EACH);
            if !is_watched(site) {
                continue;
            }
            if length > room {
                self.is_complete = false;
                continue;
            }
            let mut now = vec![0; length as usize];
            // Another thread may have freed it.
            if self.memory.read(block.address, &mut now).is_err() {
                self.is_complete = false;
                continue;
            }
            self.is_complete &= length == block.size;
            room -= length;
            let watched = match before.remove(&block) {
                None => {
                    self.last_number += 1;
                    WatchedBlock { number: self.last_number, latest: now, written: Vec::new() }
                }
                Some(mut watched) => {
                    let count = watched.mark_written(now);
                    if count > 0 {
                        writes.insert((site, watched.number), count);
                    }
                    watched
                }
            };
            self.watched.insert(block, watched);
        }
        Ok(writes)
    }
}

impl WatchedBlock {
    /// Marks the bytes that have changed, and counts those that were not marked before. A word in
    /// which a marked byte changes again is a counter or a pointer, and its new digits do not count.
    fn mark_written(&mut self, now: Vec<u8>) -> u64 {
        if self.latest == now {
            return 0;
        }
        self.written.resize(now.len(), false);
        let words = self.latest.chunks(WORD).zip(now.chunks(WORD));
        let mut count = 0;
        for (written, (before, now)) in self.written.chunks_mut(WORD).zip(words) {
            let (mut first_writes, mut is_rewritten) = (0, false);
            for index in (0..now.len()).filter(|&index| before[index] != now[index]) {
                is_rewritten |= written[index];
                first_writes += 1;
                written[index] = true;
            }
            if !is_rewritten {
                count += first_writes;
            }
        }
        self.latest = now;
        count
    }
}

/// Lists the largest live blocks, largest first.
fn largest_blocks(heap: &mut Heap) -> Result<Vec<Block>, MeasureError> {
    let keep_largest = |blocks: &mut Vec<Block>| {
        blocks.sort_unstable_by_key(|block| (Reverse(block.size), block.address));
        blocks.truncate(MOST_BLOCKS);
    };
    let mut blocks = Vec::new();
    let mut least_size = 1;
    heap.each_block(|block| {
        if block.size >= least_size {
            blocks.push(block);
        }
        if blocks.len() == 4 * MOST_BLOCKS {
            keep_largest(&mut blocks);
            least_size = blocks[MOST_BLOCKS - 1].size + 1;
        }
    })?;
    keep_largest(&mut blocks);
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_writes(words: &[u64]) -> Vec<u64> {
        let bytes = |word: &u64| word.to_le_bytes().to_vec();
        let mut block = WatchedBlock { number: 1, latest: bytes(&words[0]), written: Vec::new() };
        words[1..].iter().map(|word| block.mark_written(bytes(word))).collect()
    }

    #[test]
    fn each_appended_byte_is_a_first_write() {
        assert_eq!(first_writes(&[0, 0x07, 0x0707, 0x0707, 0x0707_0707]), [1, 1, 0, 2]);
    }

    #[test]
    fn the_new_digits_of_a_counter_are_not() {
        assert_eq!(first_writes(&[0, 0x90, 0x0120, 0x01_0030]), [1, 0, 0]);
    }
}
