//! Tells from the pointers between blocks which are reachable, and through what, and which are
//! lost.

#![forbid(unsafe_code)]

mod lost;
mod ownership;
mod paths;
mod trie;

pub use self::lost::{RcCounts, ReadCounts};
use crate::model::graph::Graph;
use crate::model::reach::Reach;

/// Follows a graph's pointers from its roots, and enters what it finds into `reach`.
pub fn trace(graph: &Graph, reach: &mut Reach, read_counts: ReadCounts) {
    let ownership = ownership::of(graph, read_counts);
    let is_reached = paths::follow(graph, &ownership, reach);
    reach.losses = lost::group(graph, |block| !is_reached[block], read_counts);
    let is_reachable_cycle = |block: usize| is_reached[block] && ownership[block].is_cyclic();
    reach.reachable_cycles = lost::group(graph, is_reachable_cycle, read_counts);
    for (&site, &amount) in reach.losses.iter().flat_map(|loss| &loss.sites) {
        *reach.lost.entry(site).or_default() += amount;
    }
}

#[cfg(test)]
mod tests;
