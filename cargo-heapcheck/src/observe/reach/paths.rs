//! Follows the pointers from the roots, breadth first, so that each block gets its shortest path.
//!
//! The search has several rounds. Each admits a less certain kind of pointer, which therefore
//! explains only the blocks that no better one reaches.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ownership::Ownership;
use super::trie::{PathId, PathTrie};
use crate::model::graph::{Graph, Rank, Root};
use crate::model::pointer::PointerKind;
use crate::model::reach::{Link, Reach};
use crate::model::units::{Amount, SiteId};

/// The most paths that are kept for one site.
const MOST_PATHS_PER_SITE: usize = 16;

/// The number of blocks that are fetched from memory together.
const BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Holding,
    Borrowed,
    Likely,
    Number,
    Stale,
}

const ROUNDS: [Round; 5] =
    [Round::Holding, Round::Borrowed, Round::Likely, Round::Number, Round::Stale];

/// Returns the round in which a pointer is followed, or `None` if it is known to keep nothing.
/// `ownership` returns that of its target.
#[inline]
fn round_of(kind: PointerKind, ownership: impl FnOnce() -> Ownership) -> Option<Round> {
    let round = match kind {
        PointerKind::Owning | PointerKind::Counted | PointerKind::Raw | PointerKind::ListEnd => {
            return Some(Round::Holding);
        }
        PointerKind::Sibling | PointerKind::Borrowed => return Some(Round::Borrowed),
        PointerKind::Likely => Round::Likely,
        PointerKind::Number => Round::Number,
        PointerKind::Stale => Round::Stale,
    };
    match ownership() {
        Ownership::Open => Some(round),
        Ownership::CyclicWithWeak if kind == PointerKind::Stale => None,
        // Its real owner should explain it.
        Ownership::Owned | Ownership::CyclicWithWeak => Some(Round::Stale),
        Ownership::Cyclic => None,
    }
}

/// Fills in the reachable amounts and the paths of `reach`. Returns for each block whether it is
/// reachable.
pub fn follow(graph: &Graph, ownership: &[Ownership], reach: &mut Reach) -> Vec<bool> {
    let mut search = PathSearch {
        graph,
        ownership,
        kinds: graph.pointers.iter().map(|pointer| pointer.kind).collect(),
        trie: PathTrie::new(graph),
        round: Round::Holding,
        states: (0..graph.nodes.len() as u32).map(|block| State::at_first(graph, block)).collect(),
        paths: vec![0; graph.nodes.len()],
        is_listed: vec![false; graph.nodes.len()],
        queue: VecDeque::new(),
        deferred: Default::default(),
    };
    let mut roots: Vec<&Root> = graph.roots.iter().collect();
    roots.sort_by_key(|root| root.rank);
    let (variables, others) =
        roots.split_at(roots.partition_point(|root| root.rank == Rank::Variable));
    for round in ROUNDS {
        search.round = round;
        search.enqueue_roots(variables);
        for (block, path, kind) in std::mem::take(&mut search.deferred[round as usize]) {
            search.enqueue(block, path, kind);
        }
        search.drain_queue();
        for same_rank in others.chunk_by(|root, next| root.rank == next.rank) {
            search.enqueue_roots(same_rank);
            search.drain_queue();
        }
    }
    search.sum_by_site(reach);
    search.states.into_iter().map(|state| state == State::Reached).collect()
}

/// How far the search has come with a block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unreached,
    /// It has no pointers, so it need not be queued.
    UnreachedLeaf,
    Reached,
}

impl State {
    fn at_first(graph: &Graph, block: u32) -> Self {
        if graph.edges_of(block).is_empty() { Self::UnreachedLeaf } else { Self::Unreached }
    }
}

/// The state of the breadth-first search.
struct PathSearch<'a> {
    graph: &'a Graph,
    ownership: &'a [Ownership],
    /// The kind of each of the graph's pointers.
    kinds: Vec<PointerKind>,
    trie: PathTrie<'a>,
    round: Round,
    states: Vec<State>,
    /// The path that leads to each block that has been reached.
    paths: Vec<PathId>,
    /// Whether each block has been met as a member of an intrusive list.
    is_listed: Vec<bool>,
    /// The blocks whose pointers have yet to be followed, each with the path that leads to it.
    queue: VecDeque<(u32, PathId)>,
    /// The pointers that wait for each round, by their targets.
    deferred: [Vec<(u32, PathId, PointerKind)>; ROUNDS.len()],
}

impl PathSearch<'_> {
    fn enqueue_roots(&mut self, roots: &[&Root]) {
        for root in roots {
            let kind = self.graph.kind(root.pointer);
            if round_of(kind, || self.ownership[root.block as usize]) == Some(self.round) {
                let path = self.trie.root(root);
                self.enqueue(root.block, path, kind);
            }
        }
    }

    /// Queues the target of a pointer, unless it has been reached. At the end of an intrusive list,
    /// it does so with every member: the list holds them, and they do not hold each other.
    #[inline]
    fn enqueue(&mut self, block: u32, path: PathId, kind: PointerKind) {
        let state = std::mem::replace(&mut self.states[block as usize], State::Reached);
        if state != State::Reached {
            self.paths[block as usize] = path;
        }
        if state == State::Unreached {
            self.queue.push_back((block, path));
        }
        let mut members = if kind == PointerKind::ListEnd { vec![block] } else { Vec::new() };
        while let Some(member) = members.pop() {
            if !std::mem::replace(&mut self.is_listed[member as usize], true) {
                self.enqueue(member, path, PointerKind::Sibling);
                members.extend(self.graph.targets(member, |kind| kind == PointerKind::Sibling));
            }
        }
    }

    fn drain_queue(&mut self) {
        let graph = self.graph;
        let mut batch = Vec::new();
        while !self.queue.is_empty() {
            // These loads do not wait for each other, so their cache misses overlap.
            let load = |(block, path): (u32, PathId)| {
                (graph.nodes[block as usize].site, graph.edges_of(block), path)
            };
            batch.extend(self.queue.drain(..self.queue.len().min(BATCH)).map(load));
            let first_edge = |(_, edges, _): &(_, Range<usize>, _)| {
                Some(graph.edges.get(edges.start)? ^ graph.label(edges.start))
            };
            std::hint::black_box(batch.iter().filter_map(first_edge).max());
            let targets =
                batch.iter().flat_map(|(_, edges, _)| graph.edges[edges.clone()].iter().take(2));
            std::hint::black_box(
                targets.filter(|&&target| self.states[target as usize] == State::Reached).count(),
            );
            for (site, edges, path) in batch.drain(..) {
                self.visit(site, edges, path);
            }
        }
    }

    /// Queues or defers the new blocks that a block points to.
    #[inline]
    fn visit(&mut self, site: Option<SiteId>, edges: Range<usize>, path: PathId) {
        let link = site.map_or(Link::Inherited, Link::Site);
        for edge in edges {
            let (target, pointer) = (self.graph.edges[edge], self.graph.label(edge));
            let kind = self.kinds[pointer as usize];
            if self.states[target as usize] == State::Reached && kind != PointerKind::ListEnd {
                continue;
            }
            let Some(round) = round_of(kind, || self.ownership[target as usize]) else { continue };
            let onward = self.trie.extend(path, link, pointer);
            if round <= self.round {
                self.enqueue(target, onward, kind);
            } else {
                self.deferred[round as usize].push((target, onward, kind));
            }
        }
    }

    /// Enters each site's total, and its heaviest paths.
    fn sum_by_site(&self, reach: &mut Reach) {
        let mut sums: FxHashMap<(SiteId, PathId), Amount> = FxHashMap::default();
        for ((node, &state), &path) in self.graph.nodes.iter().zip(&self.states).zip(&self.paths) {
            if let (Some(site), State::Reached) = (node.site, state) {
                *sums.entry((site, path)).or_default() += Amount::block(node.size);
            }
        }
        let mut amounts =
            Vec::from_iter(sums.into_iter().map(|((site, path), amount)| (site, path, amount)));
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
