//! The heap of a stopped process as a graph: its blocks, the pointers between them, and the roots.

use std::sync::Arc;

use super::units::SiteId;

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub address: u64,
    pub size: u64,
    /// `None` for a block that a fork has from its parent.
    pub site: Option<SiteId>,
}

/// How well a root explains why a block is kept. A block is put down to the best that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    Variable,
    Local,
    Runtime,
    Register,
    Mapping,
}

pub struct Root {
    pub rank: Rank,
    pub holder: Arc<str>,
    pub block: u32,
}

pub struct Graph {
    pub nodes: Vec<Node>,
    /// Where each node's edges begin, and where the last one's end.
    pub first_edges: Vec<usize>,
    pub edges: Vec<u32>,
    pub roots: Vec<Root>,
}

impl Graph {
    pub fn targets(&self, node: u32) -> &[u32] {
        &self.edges[self.first_edges[node as usize]..self.first_edges[node as usize + 1]]
    }
}
