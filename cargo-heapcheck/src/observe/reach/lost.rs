//! Puts each lost block under the one that owns it: a block that no other lost block points to, or
//! the first of a cycle that none outside it points to.

use std::collections::BTreeMap;

use crate::model::graph::{Graph, Node};
use crate::model::reach::Loss;
use crate::model::units::{Amount, SiteId};

const NONE: u32 = u32::MAX;

/// Of one cycle and what it holds.
const MOST_COUNTS_READ: usize = 1024;

pub fn group(
    graph: &Graph,
    is_reached: &[bool],
    first_words: impl Fn(&Node) -> Option<[u64; 2]>,
) -> Vec<Loss> {
    // A block from before a fork may well have been freed: the allocator's caches look the same.
    let is_lost =
        |block: u32| !is_reached[block as usize] && graph.nodes[block as usize].site.is_some();
    let mut lost = Vec::from_iter((0..graph.nodes.len() as u32).filter(|&block| is_lost(block)));
    if lost.is_empty() {
        return Vec::new();
    }
    // Cycles of the same kind then begin at the same site.
    lost.sort_by_key(|&block| graph.nodes[block as usize].site);
    let mut pointers = vec![0u32; graph.nodes.len()];
    for &target in lost.iter().flat_map(|&block| graph.targets(block)) {
        pointers[target as usize] = pointers[target as usize].saturating_add(1);
    }
    let site = |block: u32| graph.nodes[block as usize].site.unwrap_or(SiteId(0));
    let is_overcounted = |&&block: &&u32| {
        first_words(&graph.nodes[block as usize]).is_some_and(|[strong, weak]| {
            strong.saturating_add(weak) > u64::from(pointers[block as usize]) + 1
        })
    };

    let mut losses: BTreeMap<SiteId, Loss> = BTreeMap::new();
    let (mut found_from, mut members) = (vec![NONE; graph.nodes.len()], Vec::new());
    for owner in finishing_order(graph, &lost, is_lost).into_iter().rev() {
        if found_from[owner as usize] != NONE {
            continue;
        }
        let closing = gather(graph, owner, is_lost, &mut found_from, &mut members);
        let loss = losses.entry(site(owner)).or_insert_with_key(|&owner| Loss {
            owner,
            sites: BTreeMap::new(),
            cycle: Vec::new(),
            overcounted: Vec::new(),
        });
        for &block in &members {
            *loss.sites.entry(site(block)).or_default() +=
                Amount::block(graph.nodes[block as usize].size);
        }
        if loss.cycle.is_empty() && closing.is_some() {
            let back = std::iter::successors(closing, |&it| {
                (it != owner).then(|| found_from[it as usize])
            });
            loss.cycle.extend(back.map(site));
            loss.cycle.reverse();
            loss.overcounted.extend(
                members.iter().take(MOST_COUNTS_READ).filter(is_overcounted).map(|&it| site(it)),
            );
        }
    }
    losses.into_values().collect()
}

/// The order in which a depth-first search is done with the blocks. Of any that are left, the last
/// is an owner.
fn finishing_order(graph: &Graph, lost: &[u32], is_lost: impl Fn(u32) -> bool) -> Vec<u32> {
    let (mut order, mut is_seen) = (Vec::with_capacity(lost.len()), vec![false; graph.nodes.len()]);
    let mut is_new =
        |block: u32| is_lost(block) && !std::mem::replace(&mut is_seen[block as usize], true);
    let mut stack = Vec::new();
    for &start in lost {
        stack.extend(is_new(start).then(|| (start, graph.targets(start).iter())));
        while let Some((block, targets)) = stack.last_mut() {
            match targets.find(|&&target| is_new(target)) {
                Some(&target) => stack.push((target, graph.targets(target).iter())),
                None => {
                    order.push(*block);
                    stack.pop();
                }
            }
        }
    }
    order
}

/// Fills `members` with what the owner holds, and gives the nearest other block that points back to
/// it or, failing that, the owner if it points to itself.
fn gather(
    graph: &Graph,
    owner: u32,
    is_lost: impl Fn(u32) -> bool,
    found_from: &mut [u32],
    members: &mut Vec<u32>,
) -> Option<u32> {
    let (mut closing, mut next) = (None, 0);
    members.clear();
    members.push(owner);
    found_from[owner as usize] = owner;
    while let Some(&block) = members.get(next) {
        for &target in graph.targets(block) {
            if target == owner {
                closing = closing.filter(|&closing| closing != owner).or(Some(block));
            } else if is_lost(target) && found_from[target as usize] == NONE {
                found_from[target as usize] = block;
                members.push(target);
            }
        }
        next += 1;
    }
    closing
}
