//! Leaves out the stale pointers in std's record of threads.
//!
//! That record is a tree with mostly unused nodes, made anew for each `main` from memory that the
//! program has just freed. It is the one block that std keeps in every program.

use rustc_hash::FxHashMap;

use crate::model::graph::Graph;
use crate::model::std_internals::is_record_of_threads;
use crate::observe::heap::Heap;
use crate::observe::symbols::Symbols;

pub fn mute(graph: &mut Graph, heap: &Heap, symbols: &Symbols) {
    let mut known = FxHashMap::default();
    // A thread's name is copied by whoever starts it, with nothing of the program's in between.
    let mut is_own = |block: u32| {
        graph.nodes[block as usize].site.is_none_or(|site| {
            *known.entry(site).or_insert_with(|| {
                let calls = heap.calls(site);
                let inner = calls.iter().take_while(|call| symbols.is_runtime(call));
                let mut names = inner.filter_map(|call| symbols.function(call));
                names.any(|name| is_record_of_threads(&name) || name.contains("::spawn_unchecked"))
            })
        })
    };
    let roots = graph.roots.iter().filter(|root| is_record_of_threads(&root.holder));
    let mut blocks = Vec::from_iter(roots.map(|root| root.block).filter(|&block| is_own(block)));
    let mut seen = std::collections::BTreeSet::from_iter(blocks.iter().copied());
    while let Some(block) = blocks.pop() {
        let edges = graph.first_edges[block as usize]..graph.first_edges[block as usize + 1];
        for target in &mut graph.edges[edges] {
            if is_own(*target) {
                blocks.extend(seen.insert(*target).then_some(*target));
            } else {
                *target = block;
            }
        }
    }
}
