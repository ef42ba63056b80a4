//! Describes allocations and their sums, as they are written to a recording and read from one.

use super::schema::{SiteRowId, Time};

/// A block from the call that allocates it, through any calls of `realloc`, to its end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allocation {
    /// The id of its row in `allocations`, or [`Self::NO_ID`].
    pub id: u64,
    pub site: SiteRowId,
    pub address: u64,
    pub size: u64,
    pub allocated: Time,
    pub lifespan: Time,
    pub is_freed: bool,
    /// Its size times its lifespan, in bytes times seconds.
    pub weight: f64,
    pub reallocations: u32,
}

impl Allocation {
    /// The id of an allocation that has no row yet.
    pub const NO_ID: u64 = 0;

    pub fn has_id(&self) -> bool {
        self.id != Self::NO_ID
    }

    pub fn end(&self) -> Time {
        self.allocated.saturating_add(self.lifespan)
    }

    /// Returns the state that follows the `earlier` ones and lasts to the end.
    pub fn last_state(&self, earlier: &[BlockState]) -> BlockState {
        let since = earlier.last().map_or(self.allocated, |state| state.until);
        BlockState {
            since,
            until: self.end(),
            site: self.site,
            address: self.address,
            size: self.size,
        }
    }
}

/// The site, address and size that an allocation has between two calls of `realloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockState {
    pub since: Time,
    pub until: Time,
    pub site: SiteRowId,
    pub address: u64,
    pub size: u64,
}

/// The sums over some allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub allocations: u64,
    pub bytes: u64,
    pub weight: f64,
    /// The longest lifespan among them.
    pub longest: Time,
}

impl Totals {
    pub fn of(allocation: &Allocation) -> Self {
        Self {
            allocations: 1,
            bytes: allocation.size,
            weight: allocation.weight,
            longest: allocation.lifespan,
        }
    }

    /// Returns the totals of some blocks of one size, whose lifespans are not known.
    pub fn of_blocks(size: u64, blocks: u64) -> Self {
        Self { allocations: blocks, bytes: size.saturating_mul(blocks), ..Self::default() }
    }

    pub fn add(&mut self, other: Self) {
        self.allocations = self.allocations.saturating_add(other.allocations);
        self.bytes = self.bytes.saturating_add(other.bytes).min(i64::MAX as u64);
        self.weight += other.weight;
        self.longest = self.longest.max(other.longest);
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.add(part);
        }
        sum
    }
}

/// The sums and bounds of a site's allocations that lived too briefly to get rows of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ShortAllocations {
    pub totals: Totals,
    pub heaviest: f64,
    pub smallest: u64,
    pub largest: u64,
    pub first_allocated: Time,
    pub last_freed: Time,
}

impl ShortAllocations {
    /// Adds an allocation. Allocations must be added in the order in which they were freed.
    pub fn add(&mut self, allocation: &Allocation) {
        if self.totals.allocations == 0 {
            self.smallest = allocation.size;
            self.first_allocated = allocation.allocated;
        }
        self.totals.add(Totals::of(allocation));
        self.heaviest = self.heaviest.max(allocation.weight);
        self.smallest = self.smallest.min(allocation.size);
        self.largest = self.largest.max(allocation.size);
        self.first_allocated = self.first_allocated.min(allocation.allocated);
        self.last_freed = allocation.end();
    }
}
