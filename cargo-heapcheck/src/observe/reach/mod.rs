//! Tells from the pointers between blocks which are reachable, and through what, and which are
//! lost.

#![forbid(unsafe_code)]

mod lost;
mod paths;

pub use self::lost::RcCounts;
use crate::model::graph::{Graph, Node};
use crate::model::reach::Reach;

/// Follows a graph's pointers from its roots. `read_counts` reads the start of a lost block.
pub fn trace(graph: &Graph, read_counts: impl Fn(&Node) -> Option<RcCounts>) -> Reach {
    let mut reach = Reach::default();
    let is_reached = paths::follow(graph, &mut reach);
    reach.losses = lost::group(graph, &is_reached, read_counts);
    for (&site, &amount) in reach.losses.iter().flat_map(|loss| &loss.sites) {
        *reach.lost.entry(site).or_default() += amount;
    }
    reach
}

#[cfg(test)]
mod tests;
