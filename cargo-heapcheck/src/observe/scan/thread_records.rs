//! Leaves out the stale pointers in std's record of threads.
//!
//! That record is a tree with mostly unused nodes, made anew for each `main` from memory that the
//! program has just freed. It is the one block that std keeps in every program.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::model::graph::Graph;
use crate::model::std_internals::{is_record_of_threads, spawns_thread};
use crate::model::units::SiteId;
use crate::observe::heap::Heap;
use crate::observe::symbols::Symbols;

/// Removes each edge that leads out of the record, by pointing it back at its own block.
pub fn remove_stale_edges(graph: &mut Graph, heap: &Heap, symbols: &Symbols) {
    let mut by_site = FxHashMap::default();
    let mut is_in_record = |block: u32| match graph.nodes[block as usize].site {
        Some(site) => *by_site.entry(site).or_insert_with(|| is_record_site(site, heap, symbols)),
        None => true,
    };
    let roots = graph.roots.iter().filter(|root| is_record_of_threads(&root.holder));
    let mut pending =
        Vec::from_iter(roots.map(|root| root.block).filter(|&block| is_in_record(block)));
    let mut seen = BTreeSet::from_iter(pending.iter().copied());
    while let Some(block) = pending.pop() {
        let edges = graph.edges_of(block);
        for target in &mut graph.edges[edges] {
            if !is_in_record(*target) {
                *target = block;
            } else if seen.insert(*target) {
                pending.push(*target);
            }
        }
    }
}

/// Whether a site allocates a part of the record. That includes a thread's name, which is copied by
/// whoever starts the thread, with no frame of the program's in between.
fn is_record_site(site: SiteId, heap: &Heap, symbols: &Symbols) -> bool {
    let calls = heap.calls(site);
    let in_runtime = calls.iter().take_while(|call| symbols.is_runtime(call));
    let mut names = in_runtime.filter_map(|call| symbols.function(call));
    names.any(|name| is_record_of_threads(&name) || spawns_thread(&name))
}
