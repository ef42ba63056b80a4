//! Remembers in which iteration each live block was first seen.
//!
//! A block that takes the place of one with the same site and size between two looks is taken for
//! that one. So a block can seem older than it is, and never younger.

#![forbid(unsafe_code)]

use heapcheck_tracer::ledger::slot;
use rustc_hash::FxHashMap;

use crate::model::units::Iteration;

/// The births of the blocks that are younger than the first iteration.
#[derive(Default)]
pub struct Births {
    iteration: Iteration,
    /// By the index of a block page, the birth of the block in each slot, or 0.
    pages: FxHashMap<usize, Box<[Iteration; slot::PER_PAGE]>>,
}

impl Births {
    pub fn next_iteration(&mut self) {
        self.iteration += 1;
    }

    /// Notes that a slot has a new block.
    pub fn note(&mut self, page: usize, position: usize) {
        if self.iteration > 1 {
            let births = self.pages.entry(page).or_insert_with(|| Box::new([0; slot::PER_PAGE]));
            births[position] = self.iteration;
        }
    }

    /// Lists the page, the position and the latest birth of each slot that has had one.
    pub fn slots(&self) -> impl Iterator<Item = (usize, usize, Iteration)> {
        self.pages.iter().flat_map(|(&page, births)| {
            let born = births.iter().enumerate().filter(|&(_, &birth)| birth > 0);
            born.map(move |(position, &birth)| (page, position, birth))
        })
    }
}
