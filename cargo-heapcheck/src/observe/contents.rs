//! Watches the insides of long-lived blocks, to see a container use up its spare capacity.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;

use super::heap::{Block, Heap};
use super::memory::Memory;
use crate::model::error::MeasureError;
use crate::model::units::SiteId;

/// Spare capacity is in the largest blocks, so those are watched, up to these limits.
const MOST_BLOCKS: usize = 2048;
const MOST_BYTES_EACH: u64 = 16 << 20;
const MOST_BYTES: u64 = 64 << 20;

struct Watched {
    /// Another block may come to have the same address, size and site.
    number: u64,
    /// The contents at the first look.
    original: Vec<u8>,
    /// Which bytes have been seen to differ. Empty until one does.
    written: Vec<bool>,
}

pub struct Contents {
    memory: Memory,
    watched: FxHashMap<Block, Watched>,
    numbered: u64,
    /// Whether every look has taken in every block, whole.
    pub is_complete: bool,
}

impl Contents {
    /// Fails where the system does not let a process read its child's memory.
    pub fn open(pid: u32) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::open(pid)?,
            watched: FxHashMap::default(),
            numbered: 0,
            is_complete: true,
        })
    }

    /// The bytes that have changed for the first time since the last look, by site and block.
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
            let (site, length) =
                (heap.site_of(block.ledger_site)?, block.size.min(MOST_BYTES_EACH));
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
                    self.numbered += 1;
                    Watched { number: self.numbered, original: now, written: Vec::new() }
                }
                Some(mut watched) => {
                    if let count @ 1.. = watched.mark_written(&now) {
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

impl Watched {
    fn mark_written(&mut self, now: &[u8]) -> u64 {
        if self.original == now {
            return 0;
        }
        self.written.resize(now.len(), false);
        let mut count = 0;
        for ((written, original), now) in self.written.iter_mut().zip(&self.original).zip(now) {
            count += u64::from(original != now && !*written);
            *written |= original != now;
        }
        count
    }
}

fn largest_blocks(heap: &mut Heap) -> Result<Vec<Block>, MeasureError> {
    let keep_largest = |blocks: &mut Vec<Block>| {
        blocks.sort_unstable_by_key(|block| (Reverse(block.size), block.address));
        blocks.truncate(MOST_BLOCKS);
    };
    let (mut blocks, mut least) = (Vec::new(), 1);
    heap.each_block(|block| {
        if block.size >= least {
            blocks.push(block);
        }
        if blocks.len() == 4 * MOST_BLOCKS {
            keep_largest(&mut blocks);
            least = blocks[MOST_BLOCKS - 1].size + 1;
        }
    })?;
    keep_largest(&mut blocks);
    Ok(blocks)
}
