//! Keeps the live blocks of a process, each with its history so far.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use rustc_hash::FxHashMap;

use crate::recording::allocation::{Allocation, BlockState};
use crate::recording::schema::{SiteRowId, Time, seconds};

/// The number of an allocation's first states that are kept however briefly they lasted.
const ALWAYS_KEPT_STATES: usize = 32;

/// A block that has not been freed. Its address is its key in [`LiveBlocks`].
pub struct LiveBlock {
    pub site: SiteRowId,
    pub size: u64,
    /// The time since which it has had this site, address and size.
    pub since: Time,
    /// The index of the timeline's interval in which it was allocated.
    pub interval: u32,
    /// Only a block that was reallocated or is in a snapshot has this, which keeps the others small.
    history: Option<Box<BlockHistory>>,
}

struct BlockHistory {
    /// The id of the allocation's row, or [`Allocation::NO_ID`].
    id: u64,
    allocated: Time,
    /// The weight of all earlier states, also of those that were not kept.
    weight: f64,
    reallocations: u32,
    states: Vec<BlockState>,
}

impl LiveBlock {
    pub fn new(site: SiteRowId, size: u64, time: Time, interval: u32) -> Self {
        Self { site, size, since: time, interval, history: None }
    }

    fn history(&mut self) -> &mut BlockHistory {
        self.history.get_or_insert_with(|| {
            Box::new(BlockHistory {
                id: Allocation::NO_ID,
                allocated: self.since,
                weight: 0.0,
                reallocations: 0,
                states: Vec::new(),
            })
        })
    }

    /// Ends the block's state at `old_address`, and begins the `new` one. The old state is kept if it
    /// is one of the first, or began no later than `keep_if_before`.
    pub fn reallocate(&mut self, old_address: u64, new: BlockState, keep_if_before: Time) {
        let old = BlockState {
            since: self.since,
            until: new.since,
            site: self.site,
            address: old_address,
            size: self.size,
        };
        let history = self.history();
        history.weight += old.size as f64 * seconds(old.until - old.since);
        history.reallocations = history.reallocations.saturating_add(1);
        if history.states.len() < ALWAYS_KEPT_STATES || old.since <= keep_if_before {
            history.states.push(old);
        }
        self.site = new.site;
        self.size = new.size;
        self.since = new.since;
    }

    pub fn set_id(&mut self, id: u64) {
        self.history().id = id;
    }

    pub fn earlier_states(&self) -> &[BlockState] {
        self.history.as_ref().map_or(&[], |history| &history.states)
    }

    /// Returns the block's allocation as it stands at the time `until`.
    #[inline]
    pub fn to_allocation(&self, address: u64, until: Time, is_freed: bool) -> Allocation {
        let history = self.history.as_deref();
        let allocated = history.map_or(self.since, |history| history.allocated);
        let earlier_weight = history.map_or(0.0, |history| history.weight);
        Allocation {
            id: history.map_or(Allocation::NO_ID, |history| history.id),
            site: self.site,
            address,
            size: self.size,
            allocated,
            lifespan: until - allocated,
            is_freed,
            weight: earlier_weight + self.size as f64 * seconds(until - self.since),
            reallocations: history.map_or(0, |history| history.reallocations),
        }
    }
}

/// Hashes nearby addresses to nearby buckets, which avoids most cache misses.
#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    #[inline]
    fn write_u64(&mut self, address: u64) {
        let mix = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The table takes the bucket from the low bits, and a tag from the top seven.
        let bucket = (mix(address >> 11) >> 32) + (address >> 5 & 63);
        self.0 = mix(address) >> 57 << 57 | bucket;
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.write_u64(self.0 ^ u64::from(byte));
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A block that a thread has passed to `realloc`, which has not returned yet.
pub struct MovingBlock {
    pub old_address: u64,
    pub block: LiveBlock,
}

/// The number of live blocks that have one site and size.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizeCount {
    pub site: SiteRowId,
    pub size: u64,
    pub blocks: u64,
}

/// All live blocks of one process.
#[derive(Default)]
pub struct LiveBlocks {
    pub by_address: HashMap<u64, LiveBlock, BuildHasherDefault<AddressHasher>>,
    pub moving_by_thread: FxHashMap<u32, MovingBlock>,
    pub bytes: u64,
}

impl LiveBlocks {
    /// Returns every block with its address, also those that are being moved.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut LiveBlock)> {
        let moving = self
            .moving_by_thread
            .values_mut()
            .map(|moving| (moving.old_address, &mut moving.block));
        self.by_address.iter_mut().map(|(&address, block)| (address, block)).chain(moving)
    }

    /// Counts the blocks of each site and size, and returns the counts sorted by those.
    pub fn count_by_size(&mut self) -> Vec<SizeCount> {
        let mut counts: FxHashMap<(SiteRowId, u64), u64> = FxHashMap::default();
        for (_, block) in self.iter_mut() {
            *counts.entry((block.site, block.size)).or_default() += 1;
        }
        let mut counts: Vec<SizeCount> = counts
            .into_iter()
            .map(|((site, size), blocks)| SizeCount { site, size, blocks })
            .collect();
        counts.sort_unstable();
        counts
    }
}
