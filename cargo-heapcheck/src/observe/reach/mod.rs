//! Tells from the pointers between blocks which are reachable, and through what, and which are lost.

mod lost;
mod paths;

use crate::model::graph::{Graph, Node};
use crate::model::reach::Reach;

/// `first_words` reads the start of a block.
pub fn trace(graph: &Graph, first_words: impl Fn(&Node) -> Option<[u64; 2]>) -> Reach {
    let mut reach = Reach::default();
    let is_reached = paths::follow(graph, &mut reach);
    reach.losses = lost::group(graph, &is_reached, first_words);
    for (&site, &amount) in reach.losses.iter().flat_map(|loss| &loss.sites) {
        *reach.lost.entry(site).or_default() += amount;
    }
    reach
}

#[cfg(test)]
mod tests;
