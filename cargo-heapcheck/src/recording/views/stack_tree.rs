//! Merges stacks into a tree of functions, from which the tree views and flame graphs are made.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::model::error::usage;
use crate::recording::allocation::Totals;
use crate::recording::filter::Order;
use crate::recording::select::{Samples, Selection};
use crate::recording::stacks::{FunctionId, FunctionPaths};

/// The end of the stacks that is at the top of a tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    FromRoot,
    FromAllocator,
}

/// A path of functions from the top of the tree, and the totals of the stacks that have exactly it.
struct PathTotals {
    path: Vec<FunctionId>,
    totals: Totals,
}

/// A function in the tree, with the totals of all stacks that pass through it.
pub(super) struct Node<'a> {
    pub path: &'a [FunctionId],
    pub totals: Totals,
    /// The paths that begin with this node's.
    descendants: &'a [PathTotals],
}

/// A node's place among its siblings. Of two with the same figure, the first found ranks higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The bits of a float that is not negative, which sort as the float does.
    figure: u64,
    index: Reverse<usize>,
}

struct RankedNode<'a> {
    /// The ranks of its ancestors and its own. Sorting by these gives the order of the rows.
    position: Vec<Reverse<Rank>>,
    node: Node<'a>,
}

/// A tree of the stacks that begin with the filter's `path`.
pub struct StackTree<'a> {
    pub(super) functions: FunctionPaths<'a>,
    /// These are sorted, so the descendants of each node lie side by side.
    paths: Vec<PathTotals>,
    pub(super) order: Order,
    /// The name of what was counted, if a probe has made the recording.
    pub(super) sample_unit: Option<String>,
}

impl<'a> StackTree<'a> {
    /// Builds a tree from the innermost frames of some stacks, and their totals.
    pub(super) fn new(
        selection: &'a Selection,
        stacks: impl Iterator<Item = (u32, Totals)>,
        order: Order,
        direction: Direction,
    ) -> Result<Self> {
        let functions = FunctionPaths::new(
            selection.frames()?,
            &selection.locations,
            selection.filter.all_frames,
        );
        let prefix = &selection.filter.path;
        let mut paths = Vec::new();
        for (frame, totals) in stacks {
            let mut path = functions.path(frame);
            if direction == Direction::FromRoot {
                path.reverse();
            }
            if path.iter().take(prefix.len()).map(|&function| functions.name(function)).eq(prefix) {
                paths.push(PathTotals { path, totals });
            }
        }
        if paths.is_empty() && !prefix.is_empty() {
            return Err(usage(format!(
                "no stack begins with {}\nhelp: give one `path` for each level of the tree, from its top",
                prefix.join(" → ")
            )));
        }
        paths.sort_unstable_by(|left, right| left.path.cmp(&right.path));
        paths.dedup_by(|next, kept| {
            let is_same = next.path == kept.path;
            if is_same {
                kept.totals.add(next.totals);
            }
            is_same
        });
        Ok(Self { functions, paths, order, sample_unit: None })
    }

    /// Builds the tree of the selected allocations or samples, with the outermost function on top.
    pub(in crate::recording) fn from_root(selection: &'a Selection) -> Result<Self> {
        if let Some(Samples { unit, counts }) = selection.samples()? {
            let stacks = counts
                .into_iter()
                .map(|(frame, count)| (frame, Totals { allocations: count, ..Totals::default() }));
            let tree = Self::new(selection, stacks, Order::Count, Direction::FromRoot)?;
            return Ok(Self { sample_unit: Some(unit), ..tree });
        }
        let sites = selection.totals_by_site()?;
        let stacks = sites.into_iter().map(|(site, totals)| (site.frame, totals));
        Self::new(selection, stacks, selection.filter.by.unwrap_or_default(), Direction::FromRoot)
    }

    pub(super) fn totals(&self) -> Totals {
        self.paths.iter().map(|path| path.totals).sum()
    }

    /// Returns up to `limit` of the highest-ranking nodes at `depth` and below. Each node follows
    /// its parent, and siblings are in the order of their ranks.
    pub(super) fn top_nodes(&self, depth: usize, limit: usize) -> Vec<Node<'_>> {
        let mut candidates: Vec<Option<RankedNode>> = Vec::new();
        let mut queue = BinaryHeap::new();
        let mut chosen: Vec<RankedNode> = Vec::new();
        while chosen.len() < limit {
            // The children of the node that was chosen last become candidates.
            let (paths, depth, position) = match chosen.last() {
                Some(parent) => {
                    (parent.node.descendants, parent.node.path.len(), &parent.position[..])
                }
                None => (&self.paths[..], depth, &[][..]),
            };
            for node in nodes_at(paths, depth) {
                let figure = self.order.key(&node.totals).to_bits();
                let rank = Rank { figure, index: Reverse(candidates.len()) };
                queue.push(rank);
                candidates.push(Some(RankedNode {
                    position: [position, &[Reverse(rank)]].concat(),
                    node,
                }));
            }
            let Some(best) = queue.pop().and_then(|rank| candidates[rank.index.0].take()) else {
                break;
            };
            chosen.push(best);
        }
        chosen.sort_by(|left, right| left.position.cmp(&right.position));
        chosen.into_iter().map(|ranked| ranked.node).collect()
    }

    /// Adds up the nodes at `depth` that are not shown, below a parent or in the whole tree.
    pub(super) fn left_out(
        &self,
        parent: Option<&Node>,
        depth: usize,
        shown: &FxHashSet<&[FunctionId]>,
    ) -> Option<Totals> {
        let nodes = nodes_at(parent.map_or(&self.paths, |parent| parent.descendants), depth);
        let totals: Totals =
            nodes.filter(|node| !shown.contains(node.path)).map(|node| node.totals).sum();
        (totals.allocations > 0).then_some(totals)
    }

    /// Returns the stacks in the folded format of flame graphs, each with a whole number of
    /// [`Self::folded_unit`].
    pub fn folded_lines(&self) -> impl Iterator<Item = String> {
        let scale = if self.order == Order::Weight { 1000.0 } else { 1.0 };
        self.paths.iter().filter_map(move |PathTotals { path, totals }| {
            let value = (self.order.key(totals) * scale).round();
            if value >= 1.0 && !path.is_empty() {
                let names: Vec<&str> =
                    path.iter().map(|&function| self.functions.name(function)).collect();
                Some(format!("{} {}", names.join(";"), value.min(1e17) as u64))
            } else {
                None
            }
        })
    }

    pub fn folded_unit(&self) -> &str {
        self.sample_unit.as_deref().unwrap_or(match self.order {
            Order::Weight => "B·ms",
            Order::Size => "bytes",
            Order::Lifespan => "ns",
            Order::Count => "allocations",
        })
    }

    /// Returns the name of the figure that the tree is ranked by, for a title.
    pub fn ranked_by(&self) -> String {
        self.sample_unit.clone().unwrap_or_else(|| self.order.name())
    }
}

/// Groups sorted paths by their function at `depth`.
fn nodes_at(paths: &[PathTotals], depth: usize) -> impl Iterator<Item = Node<'_>> {
    let groups = paths.chunk_by(move |left, right| left.path.get(depth) == right.path.get(depth));
    groups.filter_map(move |group| {
        let path = group[0].path.get(..=depth)?;
        Some(Node { path, totals: group.iter().map(|path| path.totals).sum(), descendants: group })
    })
}
