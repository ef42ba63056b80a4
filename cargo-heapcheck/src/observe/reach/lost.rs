//! Groups each lost block under its retainer: a block that no other lost block points to, or the
//! first block of a cycle that none outside the cycle points to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::graph::{Graph, Node, UNTYPED};
use crate::model::pointer::{Pointer, PointerKind};
use crate::model::reach::Loss;
use crate::model::units::{Amount, SiteId};

/// The parent of a block that is not yet in any group.
const UNGROUPED: u32 = u32::MAX;

/// The most blocks whose counts are read, for one cycle and what it retains.
const MOST_COUNTS_READ: usize = 1024;

/// Reads the start of a block.
pub type ReadCounts<'a> = &'a mut dyn FnMut(&Node) -> RcCounts;

/// The first two words of a block, which are its reference counts if it is an `Rc` or an `Arc`.
#[derive(Clone, Copy)]
pub struct RcCounts {
    pub strong: u64,
    pub weak: u64,
}

impl RcCounts {
    /// Whether they claim more references than `pointers`. The strong references share one weak
    /// one.
    fn exceed(self, pointers: u32) -> bool {
        self.strong.saturating_add(self.weak) > u64::from(pointers) + 1
    }
}

/// Groups the blocks with the wanted indices, with one loss for each site that has retainers.
pub fn group(
    graph: &Graph,
    is_wanted: impl Fn(usize) -> bool,
    read_counts: ReadCounts,
) -> Vec<Loss> {
    let node = |block: u32| &graph.nodes[block as usize];
    // A block from before a fork may well have been freed: the allocator's caches look the same.
    let is_lost = |block: u32| is_wanted(block as usize) && node(block).site.is_some();
    let mut lost = Vec::from_iter((0..graph.nodes.len() as u32).filter(|&block| is_lost(block)));
    if lost.is_empty() {
        return Vec::new();
    }
    // Cycles of the same kind then begin at the same site.
    lost.sort_by_key(|&block| node(block).site);
    let pointers = count_pointers(graph, &lost);
    let site = |block: u32| node(block).site.unwrap_or(SiteId(0));

    let mut losses: BTreeMap<SiteId, Loss> = BTreeMap::new();
    let mut search =
        GroupSearch { parents: vec![UNGROUPED; graph.nodes.len()], members: Vec::new() };
    for retainer in postorder(graph, &lost, is_lost).into_iter().rev() {
        if search.parents[retainer as usize] != UNGROUPED {
            continue;
        }
        let end_of_cycle = search.gather(graph, retainer, is_lost);
        let loss = losses.entry(site(retainer)).or_insert_with_key(|&retainer| Loss {
            retainer,
            sites: BTreeMap::new(),
            cycle: Vec::new(),
            overcounted: Vec::new(),
        });
        for &block in &search.members {
            *loss.sites.entry(site(block)).or_default() += Amount::block(node(block).size);
        }
        if let Some(last) = end_of_cycle
            && loss.cycle.is_empty()
        {
            let blocks = search.path(retainer, last);
            let links = blocks.iter().zip(blocks.iter().cycle().skip(1));
            loss.cycle = links.map(|(&from, &to)| (site(from), pointer(graph, from, to))).collect();
            for &block in search.members.iter().take(MOST_COUNTS_READ) {
                if read_counts(node(block)).exceed(pointers[block as usize]) {
                    loss.overcounted.push(site(block));
                }
            }
        }
    }
    losses.into_values().collect()
}

/// Lists the blocks that a block points to, apart from those that a number or a stale word does.
fn retained(graph: &Graph, block: u32) -> impl Iterator<Item = u32> {
    graph.targets(block, PointerKind::can_retain)
}

/// Returns the surest of the pointers from one block to another.
fn pointer(graph: &Graph, from: u32, to: u32) -> Arc<Pointer> {
    let labels =
        graph.edges_of(from).filter(|&edge| graph.edges[edge] == to).map(|edge| graph.label(edge));
    Arc::clone(
        &graph.pointers[labels.min_by_key(|&label| graph.kind(label)).unwrap_or(UNTYPED) as usize],
    )
}

/// Counts the pointers to each block from the lost blocks.
fn count_pointers(graph: &Graph, lost: &[u32]) -> Vec<u32> {
    let mut pointers = vec![0u32; graph.nodes.len()];
    for target in lost.iter().flat_map(|&block| retained(graph, block)) {
        pointers[target as usize] = pointers[target as usize].saturating_add(1);
    }
    pointers
}

/// Lists the lost blocks in the order in which a depth-first search finishes them. Of those that
/// are not yet in a group, the last is always a retainer.
fn postorder(graph: &Graph, lost: &[u32], is_lost: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut order = Vec::with_capacity(lost.len());
    let mut is_seen = vec![false; graph.nodes.len()];
    let mut visit =
        |block: u32| is_lost(block) && !std::mem::replace(&mut is_seen[block as usize], true);
    let mut stack = Vec::new();
    for &start in lost {
        if visit(start) {
            stack.push((start, retained(graph, start)));
        }
        while let Some((block, targets)) = stack.last_mut() {
            match targets.find(|&target| visit(target)) {
                Some(target) => stack.push((target, retained(graph, target))),
                None => {
                    order.push(*block);
                    stack.pop();
                }
            }
        }
    }
    order
}

/// The state of the breadth-first searches that gather one group after another.
struct GroupSearch {
    /// For each block in any group so far, the block from which it was found.
    parents: Vec<u32>,
    /// The blocks of the latest group, beginning with its retainer.
    members: Vec<u32>,
}

impl GroupSearch {
    /// Gathers the blocks that a retainer holds. Returns the nearest other block that points back
    /// to the retainer or, failing that, the retainer if it points to itself.
    fn gather(
        &mut self,
        graph: &Graph,
        retainer: u32,
        is_lost: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        self.members.clear();
        self.members.push(retainer);
        self.parents[retainer as usize] = retainer;
        let mut end_of_cycle = None;
        let mut next = 0;
        while let Some(&block) = self.members.get(next) {
            for target in retained(graph, block) {
                if target == retainer {
                    if end_of_cycle.is_none_or(|end| end == retainer) {
                        end_of_cycle = Some(block);
                    }
                } else if is_lost(target) && self.parents[target as usize] == UNGROUPED {
                    self.parents[target as usize] = block;
                    self.members.push(target);
                }
            }
            next += 1;
        }
        end_of_cycle
    }

    /// Lists the blocks on the way from a retainer to a member of its group, including both.
    fn path(&self, retainer: u32, member: u32) -> Vec<u32> {
        let mut path = vec![member];
        let mut block = member;
        while block != retainer {
            block = self.parents[block as usize];
            path.push(block);
        }
        path.reverse();
        path
    }
}
