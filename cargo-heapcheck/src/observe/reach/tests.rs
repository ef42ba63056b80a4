//! Tests the paths and losses of small graphs.

use std::sync::Arc;

use super::*;
use crate::model::graph::{Node, Rank, Root, UNTYPED};
use crate::model::pointer::Pointer;
use crate::model::pointer::PointerKind::{self, *};
use crate::model::reach::Link;
use crate::model::units::{Amount, SiteId};

fn graph(blocks: &[(u32, &[u32])], roots: &[(Rank, &str, u32)]) -> Graph {
    let mut graph = Graph::new(vec![], vec![0], vec![], vec![]);
    for (address, &(site, targets)) in (0..).zip(blocks) {
        graph.nodes.push(Node { address, size: 10, site: Some(SiteId(site)) });
        graph.edges.extend(targets);
        graph.first_edges.push(graph.edges.len());
    }
    for &(rank, holder, block) in roots {
        graph.roots.push(Root { rank, holder: holder.into(), address: 0, block, pointer: UNTYPED });
    }
    graph
}

/// Traces a graph of 10-byte blocks, each given by its site and the blocks that it points to.
fn reach(blocks: &[(u32, &[u32])], roots: &[(Rank, &str, u32)]) -> Reach {
    let mut reach = Reach::default();
    trace(&graph(blocks, roots), &mut reach, &mut |_| RcCounts { strong: 1, weak: 1 });
    reach
}

/// Traces typed blocks, each at the site of its own index, which all have these counts.
fn typed(
    blocks: &[&[(PointerKind, u32)]],
    roots: &[(&str, PointerKind, u32)],
    counts: RcCounts,
) -> Reach {
    let targets =
        Vec::from_iter(blocks.iter().map(|edges| Vec::from_iter(edges.iter().map(|edge| edge.1))));
    let plain_roots =
        Vec::from_iter(roots.iter().map(|&(name, _, block)| (Rank::Variable, name, block)));
    let mut graph =
        graph(&Vec::from_iter((0..).zip(targets.iter().map(|all| &all[..]))), &plain_roots);
    let mut label = |kind| {
        graph.pointers.push(Arc::new(Pointer { kind, steps: vec![] }));
        graph.pointers.len() as u32 - 1
    };
    graph.labels = blocks.iter().flat_map(|edges| *edges).map(|edge| label(edge.0)).collect();
    for (root, given) in graph.roots.iter_mut().zip(roots) {
        root.pointer = label(given.1);
    }
    let mut reach = Reach::default();
    trace(&graph, &mut reach, &mut |_| counts);
    reach
}

const ONE_OWNER: RcCounts = RcCounts { strong: 1, weak: 1 };

fn is_approximate(reach: &Reach, site: u32) -> bool {
    reach.paths[&SiteId(site)][0].is_approximate
}

fn path(reach: &Reach, site: u32) -> (&str, Vec<Link>, i64) {
    let path = &reach.paths[&SiteId(site)][0];
    (&path.root, path.through.clone(), path.amount.blocks)
}

fn links<const N: usize>(sites: [u32; N]) -> Vec<Link> {
    sites.map(|site| Link::Site(SiteId(site))).to_vec()
}

#[test]
fn the_shortest_path_from_the_best_root_wins() {
    let blocks: [(u32, &[u32]); 4] = [(0, &[1, 2]), (1, &[2]), (2, &[3]), (3, &[])];
    let reach = reach(&blocks, &[(Rank::Register, "register", 3), (Rank::Variable, "STATIC", 0)]);
    assert_eq!(path(&reach, 3), ("STATIC", links([0, 2]), 1));
    assert!(reach.lost.is_empty());
}

#[test]
fn a_list_is_one_step_however_long() {
    let targets = Vec::from_iter((0..1000).map(|node| [2 * node + 1, (2 * node + 2) % 2000]));
    let blocks =
        Vec::from_iter(targets.iter().flat_map(|targets| [(0, &targets[..]), (1, &[][..])]));
    assert_eq!(
        path(&reach(&blocks, &[(Rank::Variable, "LIST", 0)]), 1),
        ("LIST", links([0]), 1000)
    );
}

#[test]
fn a_chain_of_many_sites_is_cut() {
    let targets = Vec::from_iter((1..=1000).map(|next| [next % 1000]));
    let blocks = Vec::from_iter((0..).zip(&targets).map(|(site, targets)| (site, &targets[..])));
    let (_, through, _) = path(&reach(&blocks, &[(Rank::Variable, "CHAIN", 0)]), 999);
    assert_eq!((through.len(), through.last()), (25, Some(&Link::Omitted)));
}

#[test]
fn lost_blocks_go_under_their_owner_wherever_it_lies() {
    let reach = reach(&[(0, &[]), (1, &[0, 3]), (2, &[1]), (3, &[])], &[(Rank::Variable, "S", 3)]);
    let [loss] = &reach.losses[..] else { panic!("{:?}", reach.losses) };
    assert_eq!((loss.retainer, loss.sites.len(), loss.cycle.len()), (SiteId(2), 3, 0));
}

#[test]
fn cycles_of_one_kind_are_one_loss() {
    let reach = reach(&[(0, &[]), (2, &[2, 0]), (1, &[1]), (1, &[4]), (2, &[3])], &[]);
    let [loss] = &reach.losses[..] else { panic!("{:?}", reach.losses) };
    assert_eq!(Vec::from_iter(loss.cycle.iter().map(|(site, _)| site.0)), [1, 2]);
    assert_eq!(loss.overcounted, []);
    assert_eq!(loss.sites.values().copied().sum::<Amount>(), Amount { bytes: 50, blocks: 5 });
}

#[test]
fn a_long_certain_path_beats_a_short_one_through_any_lesser_word() {
    for lesser in [Borrowed, Likely, Number, Stale] {
        let blocks: [&[_]; 4] = [&[(lesser, 3)], &[(Owning, 2)], &[(Raw, 3)], &[]];
        let reach = typed(&blocks, &[("NEAR", Owning, 0), ("FAR", Owning, 1)], ONE_OWNER);
        assert_eq!(path(&reach, 3), ("FAR", links([1, 2]), 1));
        assert!(!is_approximate(&reach, 3));
    }
}

#[test]
fn a_stale_word_keeps_a_block_reachable_as_a_last_resort() {
    let reach = typed(&[&[(Stale, 1)], &[(Owning, 2)], &[]], &[("ROOT", Owning, 0)], ONE_OWNER);
    assert!(reach.lost.is_empty());
    assert_eq!([0, 1, 2].map(|site| is_approximate(&reach, site)), [false, true, true]);
}

#[test]
fn a_guess_leads_to_an_owner_and_not_to_what_that_owns() {
    let blocks: [&[_]; 3] = [&[], &[(Likely, 2)], &[(Owning, 0)]];
    let reach = typed(&blocks, &[("STALE", Likely, 0), ("ROOT", Likely, 1)], ONE_OWNER);
    assert_eq!(path(&reach, 0), ("ROOT", links([1, 2]), 1));
}

#[test]
fn no_word_that_only_looks_like_a_pointer_hides_a_cycle() {
    for kind in [Likely, Number, Stale] {
        let blocks: [&[_]; 3] = [&[(kind, 1)], &[(Counted, 2)], &[(Counted, 1)]];
        let reach = typed(&blocks, &[("ROOT", Owning, 0), ("WORD", kind, 2)], ONE_OWNER);
        let [loss] = &reach.losses[..] else { panic!("{:?}", reach.losses) };
        assert_eq!((loss.cycle.len(), reach.lost.len()), (2, 2));
    }
}

#[test]
fn a_cycle_with_a_reference_that_no_block_has_is_not_lost() {
    let blocks: [&[_]; 2] = [&[(Counted, 1)], &[(Counted, 0)]];
    let reach = typed(&blocks, &[("WORD", Number, 0)], RcCounts { strong: 2, weak: 1 });
    assert!(reach.lost.is_empty() && reach.reachable_cycles.is_empty());
}

#[test]
fn a_cycle_that_a_weak_reference_leads_to_is_reachable_and_still_a_cycle() {
    for kind in [Borrowed, Likely] {
        let blocks: [&[_]; 2] = [&[(Counted, 1)], &[(Counted, 0)]];
        let reach = typed(&blocks, &[("WEAK", kind, 0)], RcCounts { strong: 1, weak: 2 });
        assert!(reach.lost.is_empty());
        assert_eq!(reach.reachable_cycles[0].cycle.len(), 2);
    }
}

#[test]
fn a_number_in_a_lost_block_does_not_retain_another() {
    let reach = typed(&[&[(Number, 1), (Owning, 2)], &[], &[]], &[], ONE_OWNER);
    assert_eq!(Vec::from_iter(reach.losses.iter().map(|loss| loss.sites.len())), [2, 1]);
}

#[test]
fn the_members_of_an_intrusive_list_are_held_by_it_and_not_by_each_other() {
    let blocks: [&[_]; 4] =
        [&[(ListEnd, 1)], &[(Sibling, 2)], &[(Sibling, 1), (Sibling, 3)], &[(Sibling, 2)]];
    let reach = typed(&blocks, &[("HANDLE", Raw, 2), ("RUNTIME", Owning, 0)], ONE_OWNER);
    assert_eq!(path(&reach, 3), ("RUNTIME", links([0]), 1));
}
