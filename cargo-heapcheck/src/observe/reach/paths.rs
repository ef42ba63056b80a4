//! Follows the pointers from the roots, breadth first, so that each block gets its shortest path.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::graph::{Graph, Node, Root};
use crate::model::reach::{Link, Path, Reach};
use crate::model::units::{Amount, SiteId};

/// The most links that a path has before the rest of it is omitted.
const LONGEST_PATH: u8 = 24;

/// The most paths that are kept for one site.
const MOST_PATHS_PER_SITE: usize = 16;

/// The number of blocks that are fetched from memory together.
const BATCH: usize = 256;

/// The index of a path's last node in a [`PathTrie`].
type PathId = u32;

enum PathNode {
    Root(Arc<str>),
    /// A path that is one link longer than its parent, and has `length` links.
    Link {
        parent: PathId,
        link: Link,
        length: u8,
    },
}

/// The distinct paths, by the sites that they lead through. Millions of blocks share a few.
#[derive(Default)]
struct PathTrie {
    nodes: Vec<PathNode>,
    roots: FxHashMap<Arc<str>, PathId>,
    /// The results of [`PathTrie::extend`] so far.
    extensions: FxHashMap<(PathId, Link), PathId>,
}

impl PathTrie {
    /// Returns the path that consists of a root alone.
    fn root(&mut self, holder: &Arc<str>) -> PathId {
        *self.roots.entry(Arc::clone(holder)).or_insert_with(|| {
            self.nodes.push(PathNode::Root(Arc::clone(holder)));
            self.nodes.len() as PathId - 1
        })
    }

    fn length(&self, path: PathId) -> u8 {
        match self.nodes[path as usize] {
            PathNode::Root(_) => 0,
            PathNode::Link { length, .. } => length,
        }
    }

    /// Finds the part of a path that ends with a link, if the path has that link.
    fn prefix_ending_with(&self, mut path: PathId, wanted: Link) -> Option<PathId> {
        while let PathNode::Link { parent, link, .. } = self.nodes[path as usize] {
            if link == wanted {
                return Some(path);
            }
            path = parent;
        }
        None
    }

    /// Adds a link to a path. A path that comes to the same site again is cut back to where it
    /// first did, so that a list or a tree is one link.
    fn extend(&mut self, parent: PathId, link: Link) -> PathId {
        if let Some(&known) = self.extensions.get(&(parent, link)) {
            return known;
        }
        let length = self.length(parent);
        let path = match self.prefix_ending_with(parent, link) {
            Some(prefix) => prefix,
            None if length >= LONGEST_PATH && link != Link::Omitted => {
                self.extend(parent, Link::Omitted)
            }
            None => {
                self.nodes.push(PathNode::Link { parent, link, length: length + 1 });
                self.nodes.len() as PathId - 1
            }
        };
        self.extensions.insert((parent, link), path);
        path
    }

    /// Spells out a path, which holds `amount`.
    fn path(&self, mut id: PathId, amount: Amount) -> Path {
        let mut through = Vec::new();
        loop {
            match &self.nodes[id as usize] {
                PathNode::Link { parent, link, .. } => {
                    through.insert(0, *link);
                    id = *parent;
                }
                PathNode::Root(root) => return Path { root: Arc::clone(root), through, amount },
            }
        }
    }
}

/// Fills in the reachable amounts and the paths of `reach`. Returns for each block whether it is
/// reachable.
pub fn follow(graph: &Graph, reach: &mut Reach) -> Vec<bool> {
    let mut search = PathSearch {
        graph,
        trie: PathTrie::default(),
        is_reached: vec![false; graph.nodes.len()],
        queue: VecDeque::new(),
        amounts: FxHashMap::default(),
    };
    let mut roots: Vec<&Root> = graph.roots.iter().collect();
    roots.sort_by_key(|root| root.rank);
    for same_rank in roots.chunk_by(|root, next| root.rank == next.rank) {
        for root in same_rank {
            if search.mark(root.block) {
                let path = search.trie.root(&root.holder);
                search.queue.push_back((root.block, path));
            }
        }
        search.drain_queue();
    }
    search.sum_by_site(reach);
    search.is_reached
}

/// The state of the breadth-first search.
struct PathSearch<'a> {
    graph: &'a Graph,
    trie: PathTrie,
    is_reached: Vec<bool>,
    /// The blocks whose pointers have yet to be followed, each with the path that leads to it.
    queue: VecDeque<(u32, PathId)>,
    /// How much of each site each path leads to.
    amounts: FxHashMap<(SiteId, PathId), Amount>,
}

impl PathSearch<'_> {
    /// Marks a block as reached, and returns whether that is new.
    #[inline]
    fn mark(&mut self, block: u32) -> bool {
        !std::mem::replace(&mut self.is_reached[block as usize], true)
    }

    fn drain_queue(&mut self) {
        let graph = self.graph;
        let mut batch = Vec::new();
        while !self.queue.is_empty() {
            // These loads do not wait for each other, so their cache misses overlap.
            let load = |(block, path): (u32, PathId)| {
                (graph.nodes[block as usize], graph.targets(block), path)
            };
            batch.extend(self.queue.drain(..self.queue.len().min(BATCH)).map(load));
            std::hint::black_box(batch.iter().filter_map(|(_, targets, _)| targets.first()).max());
            for (node, targets, path) in batch.drain(..) {
                self.visit(node, targets, path);
            }
        }
    }

    /// Counts a block towards its path, and queues the new blocks that it points to.
    #[inline]
    fn visit(&mut self, node: Node, targets: &[u32], path: PathId) {
        if let Some(site) = node.site {
            *self.amounts.entry((site, path)).or_default() += Amount::block(node.size);
        }
        let link = node.site.map_or(Link::Inherited, Link::Site);
        let mut onward = None;
        for &target in targets {
            if self.mark(target) {
                let onward = *onward.get_or_insert_with(|| self.trie.extend(path, link));
                self.queue.push_back((target, onward));
            }
        }
    }

    /// Enters each site's total, and its heaviest paths.
    fn sum_by_site(&self, reach: &mut Reach) {
        let mut amounts = Vec::from_iter(
            self.amounts.iter().map(|(&(site, path), &amount)| (site, path, amount)),
        );
        amounts.sort_unstable_by_key(|&(site, path, amount)| (site, -amount.weight(), path));
        for same_site in amounts.chunk_by(|(site, ..), (next, ..)| site == next) {
            let (site, ..) = same_site[0];
            reach.reachable.insert(site, same_site.iter().map(|&(.., amount)| amount).sum());
            let heaviest = same_site.iter().take(MOST_PATHS_PER_SITE);
            let paths = heaviest.map(|&(_, path, amount)| self.trie.path(path, amount));
            reach.paths.insert(site, paths.collect());
        }
    }
}
