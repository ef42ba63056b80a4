//! An allocation's life, as it is written to a recording and read from one, and sums of such.

/// Nanoseconds since the recording began, or a span of them.
pub type Time = u64;

/// A row of `sites`.
pub type SiteRow = u32;

pub fn seconds(time: Time) -> f64 {
    time as f64 / 1e9
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Life {
    pub id: u64,
    pub site: SiteRow,
    pub address: u64,
    pub size: u64,
    pub allocated: Time,
    pub lifespan: Time,
    pub is_freed: bool,
    pub weight: f64,
    pub reallocations: u32,
}

impl Life {
    pub fn end(&self) -> Time {
        self.allocated.saturating_add(self.lifespan)
    }

    /// Its last state, given the earlier ones.
    pub fn state(&self, earlier: &[State]) -> State {
        let since = earlier.last().map_or(self.allocated, |state| state.until);
        State { since, until: self.end(), site: self.site, address: self.address, size: self.size }
    }
}

/// What an allocation is between two calls of `realloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub since: Time,
    pub until: Time,
    pub site: SiteRow,
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub allocations: u64,
    pub bytes: u64,
    pub weight: f64,
    pub longest: Time,
}

impl Totals {
    pub fn of(life: &Life) -> Self {
        Self { allocations: 1, bytes: life.size, weight: life.weight, longest: life.lifespan }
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
        parts.fold(Self::default(), |mut sum, part| {
            sum.add(part);
            sum
        })
    }
}

/// Allocations of one site that are not recorded singly, and the bounds within which they all lie.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Short {
    pub totals: Totals,
    pub heaviest: f64,
    pub smallest: u64,
    pub largest: u64,
    pub first_allocated: Time,
    pub last_freed: Time,
}

impl Short {
    pub fn add(&mut self, life: &Life) {
        if self.totals.allocations == 0 {
            (self.smallest, self.first_allocated) = (life.size, life.allocated);
        }
        self.totals.add(Totals::of(life));
        self.heaviest = self.heaviest.max(life.weight);
        (self.smallest, self.largest) = (self.smallest.min(life.size), self.largest.max(life.size));
        (self.first_allocated, self.last_freed) =
            (self.first_allocated.min(life.allocated), life.end());
    }
}

pub const LIFESPAN_CLASSES: usize = 128;

/// Two for each doubling.
pub fn lifespan_class(lifespan: Time) -> usize {
    let doublings = lifespan.max(2).ilog2();
    doublings as usize * 2 + (lifespan >> (doublings - 1) & 1) as usize
}

pub fn least_of_class(class: usize) -> Time {
    (2 + class as u64 % 2) << (class.clamp(2, 125) / 2 - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lifespan_lies_within_its_class() {
        for lifespan in (2..5000).chain([1 << 40, (3 << 50) - 1]) {
            let class = lifespan_class(lifespan);
            assert!((least_of_class(class)..least_of_class(class + 1)).contains(&lifespan));
        }
    }
}
