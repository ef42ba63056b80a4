//! Picks the allocations that the default lists show, so that those need no pass over the rows.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::recording::NOTABLE;
use crate::recording::life::Life;

/// The top allocations by weight, size and lifespan: of all, and then of those never freed.
#[derive(Default)]
pub struct Notable([BinaryHeap<Reverse<Rank>>; 6]);

/// A figure, and the row. Of two that are equal, the earlier comes first.
type Rank = (u64, Reverse<u64>);

impl Notable {
    pub fn add(&mut self, life: &Life) {
        let keys = [life.weight.to_bits(), life.size, life.lifespan];
        for (top, key) in
            self.0.iter_mut().zip(keys.into_iter().cycle()).take(if life.is_freed { 3 } else { 6 })
        {
            let entry = Reverse((key, Reverse(life.id)));
            if top.len() < NOTABLE {
                top.push(entry);
            } else if let Some(mut least) = top.peek_mut().filter(|least| entry < **least) {
                *least = entry;
            }
        }
    }

    pub fn ids(&self) -> BTreeSet<u64> {
        self.0.iter().flatten().map(|Reverse((_, Reverse(id)))| *id).collect()
    }
}
