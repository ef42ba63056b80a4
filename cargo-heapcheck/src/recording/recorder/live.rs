//! The blocks of a process that are live, and their lives so far.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use rustc_hash::FxHashMap;

use crate::recording::life::{Life, SiteRow, State, Time, seconds};

/// Of an allocation's earlier states, this many are kept however short they were.
const FIRST_STATES: usize = 32;

pub struct Block {
    pub site: SiteRow,
    pub size: u64,
    /// When it came to have this site, address and size.
    since: Time,
    /// The step of the timeline in which it was allocated.
    pub step: u32,
    /// Most blocks are never reallocated and in no snapshot.
    past: Option<Box<Past>>,
}

#[derive(Default)]
struct Past {
    /// Its row, once it has one, or 0.
    id: u64,
    allocated: Time,
    weight: f64,
    reallocations: u32,
    states: Vec<State>,
}

impl Block {
    pub fn new(site: SiteRow, size: u64, time: Time, step: u32) -> Self {
        Self { site, size, since: time, step, past: None }
    }

    fn past(&mut self) -> &mut Past {
        self.past.get_or_insert_with(|| Box::new(Past { allocated: self.since, ..Past::default() }))
    }

    /// It has moved away from `address`. A state that began by `keep_if_before` is kept.
    pub fn reallocate(&mut self, address: u64, now: State, keep_if_before: Time) {
        let state = State {
            since: self.since,
            until: now.since,
            site: self.site,
            address,
            size: self.size,
        };
        let past = self.past();
        past.weight += state.size as f64 * seconds(state.until - state.since);
        past.reallocations = past.reallocations.saturating_add(1);
        if past.states.len() < FIRST_STATES || state.since <= keep_if_before {
            past.states.push(state);
        }
        (self.site, self.size, self.since) = (now.site, now.size, now.since);
    }

    pub fn set_id(&mut self, id: u64) {
        self.past().id = id;
    }

    pub fn earlier(&self) -> &[State] {
        self.past.as_ref().map_or(&[], |past| &past.states)
    }

    #[inline]
    pub fn life(&self, address: u64, until: Time, is_freed: bool) -> Life {
        let past = self.past.as_deref();
        let allocated = past.map_or(self.since, |past| past.allocated);
        Life {
            id: past.map_or(0, |past| past.id),
            site: self.site,
            address,
            size: self.size,
            allocated,
            lifespan: until - allocated,
            is_freed,
            weight: past.map_or(0.0, |past| past.weight)
                + self.size as f64 * seconds(until - self.since),
            reallocations: past.map_or(0, |past| past.reallocations),
        }
    }
}

/// Keeps blocks that are near each other in memory so in the table, which spares most cache misses.
#[derive(Default)]
pub struct Neighbourly(u64);

impl Hasher for Neighbourly {
    #[inline]
    fn write_u64(&mut self, address: u64) {
        let mix = |bits: u64| bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The table takes the place from the low bits, and a tag from the top seven.
        let place = (mix(address >> 11) >> 32) + (address >> 5 & 63);
        self.0 = mix(address) >> 57 << 57 | place;
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct Live {
    pub blocks: HashMap<u64, Block, BuildHasherDefault<Neighbourly>>,
    /// Those that `realloc` is moving, by the thread, each with the address that it had.
    pub moving: FxHashMap<u32, (u64, Block)>,
    pub bytes: u64,
}

impl Live {
    pub fn all(&mut self) -> impl Iterator<Item = (u64, &mut Block)> {
        let moving = self.moving.values_mut().map(|(address, block)| (*address, block));
        self.blocks.iter_mut().map(|(&address, block)| (address, block)).chain(moving)
    }

    /// How many blocks there are of each site and size.
    pub fn sizes(&mut self) -> Vec<((SiteRow, u64), u64)> {
        let mut sizes: FxHashMap<(SiteRow, u64), u64> = FxHashMap::default();
        self.all().for_each(|(_, block)| *sizes.entry((block.site, block.size)).or_default() += 1);
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable();
        sizes
    }
}
