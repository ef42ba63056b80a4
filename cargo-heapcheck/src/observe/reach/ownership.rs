//! Finds the blocks whose owners are all known, and the cycles that nothing else owns.
//!
//! This is the trial deletion of a cycle collector: an `Rc` whose count is no higher than the
//! number of references from other blocks has none from outside the heap.

use super::lost::{RcCounts, ReadCounts};
use crate::model::graph::Graph;
use crate::model::pointer::PointerKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Something may own it of which the types say nothing.
    Open,
    /// Its owners are other blocks, and above those is one that is open.
    Owned,
    /// It is in a cycle of owners, or is owned by one, and so can never be freed.
    Cyclic,
    /// The same, and there are weak references to it.
    CyclicWithWeak,
}

impl Ownership {
    pub fn is_cyclic(self) -> bool {
        matches!(self, Self::Cyclic | Self::CyclicWithWeak)
    }
}

/// Returns the ownership of each block.
pub fn of(graph: &Graph, read_counts: ReadCounts) -> Vec<Ownership> {
    let mut ownership = vec![Ownership::Open; graph.nodes.len()];
    if !graph.pointers.iter().any(|pointer| pointer.kind.owns()) {
        return ownership;
    }
    let mut references = vec![0u32; graph.nodes.len()];
    for (edge, &target) in graph.edges.iter().enumerate() {
        match graph.kind(graph.label(edge)) {
            PointerKind::Owning => ownership[target as usize] = Ownership::Cyclic,
            PointerKind::Counted => references[target as usize] += 1,
            _ => {}
        }
    }
    for (block, &seen) in references.iter().enumerate().filter(|&(_, &seen)| seen > 0) {
        let RcCounts { strong, weak } = read_counts(&graph.nodes[block]);
        if (1..=u64::from(seen)).contains(&strong) {
            // The strong references share one weak one.
            ownership[block] = if weak > 1 { Ownership::CyclicWithWeak } else { Ownership::Cyclic };
        }
    }
    let is_open = |&block: &u32| ownership[block as usize] == Ownership::Open;
    let mut pending = Vec::from_iter((0..graph.nodes.len() as u32).filter(is_open));
    while let Some(block) = pending.pop() {
        for target in graph.targets(block, PointerKind::owns) {
            if ownership[target as usize].is_cyclic() {
                ownership[target as usize] = Ownership::Owned;
                pending.push(target);
            }
        }
    }
    ownership
}
