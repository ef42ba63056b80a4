//! Represents the heap of a stopped process as a graph of blocks, pointers and roots.

use std::sync::Arc;

use super::units::SiteId;

/// A live block.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub address: u64,
    pub size: u64,
    /// Where it was allocated, or `None` for a block that a fork has from its parent.
    pub site: Option<SiteId>,
}

/// How well a root explains why a block is kept, best first. A block is attributed to the best root
/// that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// A static or a thread-local of the program or of a library.
    Variable,
    /// A local variable of a known function.
    Local,
    /// A variable of the runtime, or a thread's descriptor.
    Runtime,
    /// A register, or a part of a stack whose function is unknown.
    Register,
    /// Any other memory.
    Mapping,
}

/// A pointer to a block from outside the heap.
pub struct Root {
    pub rank: Rank,
    /// The name of what holds the pointer, such as a static.
    pub holder: Arc<str>,
    /// The index of the node that it points to.
    pub block: u32,
}

/// The blocks, the pointers between them, and the roots.
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The index in `edges` at which each node's edges begin, and then the end of the last one's.
    pub first_edges: Vec<usize>,
    /// The index of the node that each pointer leads to.
    pub edges: Vec<u32>,
    pub roots: Vec<Root>,
}

impl Graph {
    /// Returns the nodes that a node points to.
    pub fn targets(&self, node: u32) -> &[u32] {
        &self.edges[self.first_edges[node as usize]..self.first_edges[node as usize + 1]]
    }
}
