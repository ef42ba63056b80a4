//! Tests the paths and losses of small graphs.

use super::*;
use crate::model::graph::{Rank, Root};
use crate::model::reach::Link;
use crate::model::units::{Amount, SiteId};

/// Traces a graph of 10-byte blocks, each given by its site and the blocks that it points to.
fn reach(blocks: &[(u32, &[u32])], roots: &[(Rank, &str, u32)]) -> Reach {
    let mut graph = Graph { nodes: vec![], first_edges: vec![0], edges: vec![], roots: vec![] };
    for &(site, targets) in blocks {
        graph.nodes.push(Node { address: 0, size: 10, site: Some(SiteId(site)) });
        graph.edges.extend(targets);
        graph.first_edges.push(graph.edges.len());
    }
    let root =
        |&(rank, holder, block): &(Rank, &str, u32)| Root { rank, holder: holder.into(), block };
    graph.roots.extend(roots.iter().map(root));
    trace(&graph, |_| Some(RcCounts { strong: 1, weak: 1 }))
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
    assert_eq!((&loss.cycle[..], &loss.overcounted[..]), (&[SiteId(1), SiteId(2)][..], &[][..]));
    assert_eq!(loss.sites.values().copied().sum::<Amount>(), Amount { bytes: 50, blocks: 5 });
}
