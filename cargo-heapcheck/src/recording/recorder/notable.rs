//! Picks the allocations that the default lists show, so that those need no pass over all rows.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::recording::allocation::Allocation;
use crate::recording::schema::NOTABLE_COUNT;

/// An allocation's place in a ranking. Of two with the same figure, the earlier ranks higher.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    figure: u64,
    id: Reverse<u64>,
}

/// The highest ranks so far, with the lowest of them on top of the heap.
#[derive(Default)]
struct TopRanks(BinaryHeap<Reverse<Rank>>);

impl TopRanks {
    fn add(&mut self, figure: u64, id: u64) {
        let rank = Rank { figure, id: Reverse(id) };
        if self.0.len() < NOTABLE_COUNT {
            self.0.push(Reverse(rank));
        } else if let Some(mut lowest) = self.0.peek_mut()
            && rank > lowest.0
        {
            *lowest = Reverse(rank);
        }
    }

    fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|Reverse(rank)| rank.id.0)
    }
}

#[derive(Default)]
struct Rankings {
    by_weight: TopRanks,
    by_size: TopRanks,
    by_lifespan: TopRanks,
}

impl Rankings {
    fn add(&mut self, allocation: &Allocation) {
        // The bits of a float that is not negative sort as the float does.
        self.by_weight.add(allocation.weight.to_bits(), allocation.id);
        self.by_size.add(allocation.size, allocation.id);
        self.by_lifespan.add(allocation.lifespan, allocation.id);
    }

    fn ids(&self) -> impl Iterator<Item = u64> {
        self.by_weight.ids().chain(self.by_size.ids()).chain(self.by_lifespan.ids())
    }
}

/// The allocations that belong in the table `notable`.
#[derive(Default)]
pub struct NotableAllocations {
    all: Rankings,
    never_freed: Rankings,
}

impl NotableAllocations {
    pub fn add(&mut self, allocation: &Allocation) {
        self.all.add(allocation);
        if !allocation.is_freed {
            self.never_freed.add(allocation);
        }
    }

    pub fn ids(&self) -> BTreeSet<u64> {
        self.all.ids().chain(self.never_freed.ids()).collect()
    }
}
