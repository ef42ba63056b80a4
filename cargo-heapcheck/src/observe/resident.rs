//! Divides a process's resident memory into its parts, from the kernel's pages and the ledger's blocks.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::allocator_hint;
use super::heap::{Block, Heap};
use super::heaps::{self, Heaps};
use super::loaded::Modules;
use super::symbols::Symbols;
use crate::model::allocators::Allocator;
use crate::model::error::MeasureError;
use crate::model::resident::{Parts, Residence};
use crate::os::mappings::Mapping;
use crate::os::memory::{Memory, PageMap, page_size};

/// A smaller gap before a block is a header or padding.
const LEAST_GAP: u64 = 256;

/// glibc gives back only the top of a heap, so a block pins all that is free below it. Other
/// allocators give back any slab without a block, and a slab is about this large.
const SLAB: u64 = 64 << 10;

/// A larger unreadable mapping is no stack's guard.
const LARGEST_GUARD: u64 = 64 << 10;

/// Returns a process's resident bytes, if the system lets them be read.
pub fn total(pid: u32) -> Option<u64> {
    let mappings = Memory::open(pid).ok()?.mappings().ok()?;
    Some(
        mappings
            .iter()
            .filter(|mapping| is_programs(mapping))
            .map(|mapping| mapping.resident)
            .sum(),
    )
}

fn is_programs(mapping: &Mapping) -> bool {
    !mapping.is_tracers() && !mapping.has_flag("wf")
}

/// Spaces out looks at resident memory, for each of which the kernel goes through every page.
#[derive(Default)]
pub struct Throttle {
    next: Option<Instant>,
}

impl Throttle {
    /// Takes a look unless the latest was within `interval`, or within twenty times its own length.
    pub fn run<T>(&mut self, interval: Duration, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let start = Instant::now();
        if self.next.is_some_and(|next| start < next) {
            return None;
        }
        let seen = look();
        self.next = Some(start + interval.max(start.elapsed() * 20));
        seen
    }
}

/// What the blocks in one mapping take of its resident memory.
#[derive(Clone, Copy, Default)]
struct Usage {
    live: u64,
    /// The bytes of the pages that those lie in.
    pages: u64,
    /// The end of the latest block.
    end: u64,
}

struct Survey<'a> {
    mappings: &'a [Mapping],
    /// The index of the mapping in which the latest block begins.
    latest: usize,
    is_heap: Vec<bool>,
    usage: Vec<Usage>,
    pages: PageMap,
    /// By the ledger's own sites.
    pinned: FxHashMap<u32, u64>,
}

/// Measures a process that is at rest. Returns `None` if the system does not allow that.
pub fn measure(
    pid: u32,
    heap: &mut Heap,
    symbols: &Symbols,
) -> Result<Option<Residence>, MeasureError> {
    let Ok(memory) = Memory::open(pid) else { return Ok(None) };
    let Ok(mappings) = heaps::mappings(&memory, &heap.ledger) else { return Ok(None) };
    let heaps = Heaps::find(&memory, &mappings);
    let is_heap = |mapping: &Mapping| {
        mapping.is_foreign_heap || heaps.ranges().any(|heap| heap.contains(&mapping.range.start))
    };
    let mut survey = Survey {
        mappings: &mappings,
        latest: 0,
        is_heap: mappings.iter().map(is_heap).collect(),
        usage: vec![Usage::default(); mappings.len()],
        pages: PageMap::of(&memory),
        pinned: FxHashMap::default(),
    };
    heap.each_block(|block| survey.add(block))?;

    let is_glibc = heap.ledger.header().is_glibc_heap.load(Relaxed) != 0
        && !mappings.iter().any(|mapping| mapping.is_foreign_heap);
    let built_in = || {
        let modules = Modules::of(&mappings, symbols).0;
        modules.iter().find_map(|module| allocator_hint::built_in_allocator(&module.binary.elf))
    };
    let allocator = if is_glibc { Some(Allocator::Glibc) } else { built_in() };
    let mut residence = Residence {
        parts: survey.parts(),
        allocator,
        has_older_blocks: heap.ledger.lacks_older_blocks(),
        ..Residence::default()
    };
    for (ledger_site, bytes) in survey.pinned {
        *residence.pinned.entry(heap.site_of(ledger_site)?).or_default() += bytes;
    }
    Ok(Some(residence))
}

impl Survey<'_> {
    fn add(&mut self, block: Block) {
        // Most blocks are in the same mapping as the one before.
        if !self
            .mappings
            .get(self.latest)
            .is_some_and(|latest| latest.range.contains(&block.address))
        {
            self.latest =
                self.mappings.partition_point(|mapping| mapping.range.end <= block.address);
        }
        let (first, overlapping) = (self.latest, self.mappings[self.latest..].iter());
        let overlapping =
            overlapping.take_while(|mapping| mapping.range.start < block.address + block.size);
        for (index, mapping) in
            (first..).zip(overlapping).filter(|(_, mapping)| mapping.resident > 0)
        {
            let (usage, start) = (&mut self.usage[index], block.address.max(mapping.range.start));
            let end = mapping.range.end.min(block.address + block.size);
            let reach = if mapping.is_foreign_heap { SLAB } else { u64::MAX };
            let gap = usage.end.max(mapping.range.start).max(start.saturating_sub(reach))..start;
            if self.is_heap[index] && gap.start + LEAST_GAP <= gap.end {
                *self.pinned.entry(block.ledger_site).or_default() +=
                    self.pages.resident_bytes(gap);
            }
            usage.live += self.pages.resident_bytes(start..end);
            if !self.is_heap[index] {
                let first_new =
                    usage.end.next_multiple_of(page_size()).max(start / page_size() * page_size());
                usage.pages +=
                    self.pages.resident_bytes(first_new..end.next_multiple_of(page_size()));
            }
            usage.end = usage.end.max(end);
        }
    }

    fn parts(&self) -> Parts {
        let mut parts = Parts::default();
        for (index, mapping) in
            self.mappings.iter().enumerate().filter(|(_, mapping)| is_programs(mapping))
        {
            let (usage, resident) = (self.usage[index], mapping.resident);
            // A page that has only been read is the kernel's page of zeroes, which is nobody's.
            let allocators = if self.is_heap[index] { resident } else { usage.pages.min(resident) };
            let live = usage.live.min(allocators);
            parts.total += resident;
            parts.live += live;
            parts.allocator += allocators - live;
            let rest = if self.is_stack(index) {
                &mut parts.stacks
            } else if has_file(mapping) {
                &mut parts.files
            } else {
                &mut parts.mapped
            };
            *rest += resident - allocators;
        }
        parts
    }

    fn is_stack(&self, index: usize) -> bool {
        let mapping = &self.mappings[index];
        let is_guard = |below: &Mapping| {
            !below.allows('r')
                && below.range.end == mapping.range.start
                && below.range.end - below.range.start <= LARGEST_GUARD
        };
        mapping.name == "[stack]"
            || mapping.has_guards
            || (mapping.is_anonymous() && self.mappings[..index].last().is_some_and(is_guard))
    }
}

/// Shared memory without a file has a name too.
fn has_file(mapping: &Mapping) -> bool {
    let is_shared_memory =
        ["/dev/zero", "/memfd:", "/SYSV"].iter().any(|start| mapping.name.starts_with(start));
    !mapping.is_anonymous() && !is_shared_memory
}
