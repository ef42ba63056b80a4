//! Represents the heap of a stopped process as a graph of blocks, pointers and roots.

use std::ops::Range;
use std::sync::Arc;

use super::pointer::{Pointer, PointerKind};
use super::units::SiteId;

/// An index into a graph's pointers.
pub type PointerId = u32;

/// The id of [`Pointer::UNTYPED`] in every graph.
pub const UNTYPED: PointerId = 0;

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
    /// Where the pointer lies, or 0 if it is in a register.
    pub address: u64,
    /// The index of the node that it points to.
    pub block: u32,
    pub pointer: PointerId,
}

/// The blocks, the pointers between them, and the roots.
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The index in `edges` at which each node's edges begin, and then the end of the last one's.
    pub first_edges: Vec<usize>,
    /// The index of the node that each pointer leads to.
    pub edges: Vec<u32>,
    /// What each edge is. It is empty if no types were read.
    pub labels: Vec<PointerId>,
    pub roots: Vec<Root>,
    pub pointers: Vec<Arc<Pointer>>,
}

impl Graph {
    /// Makes a graph in which every pointer is untyped.
    pub fn new(
        nodes: Vec<Node>,
        first_edges: Vec<usize>,
        edges: Vec<u32>,
        roots: Vec<Root>,
    ) -> Self {
        let pointers = vec![Arc::new(Pointer::UNTYPED)];
        Self { nodes, first_edges, edges, labels: Vec::new(), roots, pointers }
    }

    /// Returns the indices of a node's edges.
    pub fn edges_of(&self, node: u32) -> Range<usize> {
        self.first_edges[node as usize]..self.first_edges[node as usize + 1]
    }

    pub fn label(&self, edge: usize) -> PointerId {
        self.labels.get(edge).copied().unwrap_or(UNTYPED)
    }

    pub fn kind(&self, pointer: PointerId) -> PointerKind {
        self.pointers[pointer as usize].kind
    }

    /// Lists the nodes that a node points to, through the kinds of pointer that are wanted.
    pub fn targets(
        &self,
        node: u32,
        is_wanted: fn(PointerKind) -> bool,
    ) -> impl Iterator<Item = u32> {
        let wanted =
            self.edges_of(node).filter(move |&edge| is_wanted(self.kind(self.label(edge))));
        wanted.map(|edge| self.edges[edge])
    }
}
