//! Follows the pointers from the roots, breadth first, so that each block gets its shortest path.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::graph::{Graph, Root};
use crate::model::reach::{Link, Path, Reach};
use crate::model::units::{Amount, SiteId};

const LONGEST: u8 = 24;
const MOST_PER_SITE: usize = 16;
const BATCH: usize = 256;

type PathId = u32;

enum Step {
    Root(Arc<str>),
    After { before: PathId, link: Link, length: u8 },
}

/// Paths by the sites that they lead through. Millions of blocks share a few.
#[derive(Default)]
struct Trie {
    steps: Vec<Step>,
    roots: FxHashMap<Arc<str>, PathId>,
    longer: FxHashMap<(PathId, Link), PathId>,
}

impl Trie {
    fn root(&mut self, holder: &Arc<str>) -> PathId {
        *self.roots.entry(Arc::clone(holder)).or_insert_with(|| {
            self.steps.push(Step::Root(Arc::clone(holder)));
            self.steps.len() as PathId - 1
        })
    }

    /// From the end of a path back to its first block.
    fn links(&self, path: PathId) -> impl Iterator<Item = (PathId, Link, u8)> {
        let step = |path: PathId| match self.steps[path as usize] {
            Step::After { before, link, length } => Some((path, before, link, length)),
            Step::Root(_) => None,
        };
        let steps = std::iter::successors(step(path), move |&(_, before, ..)| step(before));
        steps.map(|(path, _, link, length)| (path, link, length))
    }

    /// A path that comes to the same site again goes back to where it first did.
    fn extend(&mut self, before: PathId, link: Link) -> PathId {
        if let Some(&known) = self.longer.get(&(before, link)) {
            return known;
        }
        let length = self.links(before).next().map_or(0, |(.., length)| length);
        let earlier =
            self.links(before).find(|&(_, other, _)| other == link).map(|(path, ..)| path);
        let path = match earlier {
            Some(path) => path,
            None if length >= LONGEST && link != Link::Omitted => {
                self.extend(before, Link::Omitted)
            }
            None => {
                self.steps.push(Step::After { before, link, length: length + 1 });
                self.steps.len() as PathId - 1
            }
        };
        self.longer.insert((before, link), path);
        path
    }

    fn path(&self, id: PathId, amount: Amount) -> Path {
        let (mut through, mut at) = (Vec::new(), id);
        loop {
            match &self.steps[at as usize] {
                Step::After { before, link, .. } => {
                    through.insert(0, *link);
                    at = *before;
                }
                Step::Root(root) => return Path { root: Arc::clone(root), through, amount },
            }
        }
    }
}

/// Enters what is reachable, and tells for each block whether it is.
pub fn follow(graph: &Graph, reach: &mut Reach) -> Vec<bool> {
    let (mut trie, mut is_reached) = (Trie::default(), vec![false; graph.nodes.len()]);
    let mut amounts: FxHashMap<(SiteId, PathId), Amount> = FxHashMap::default();
    let mut roots: Vec<&Root> = graph.roots.iter().collect();
    roots.sort_by_key(|root| root.rank);
    let (mut queue, mut batch) = (VecDeque::new(), Vec::new());
    for roots in roots.chunk_by(|a, b| a.rank == b.rank) {
        let mut is_new = |block: u32| !std::mem::replace(&mut is_reached[block as usize], true);
        queue.extend(
            roots
                .iter()
                .filter(|root| is_new(root.block))
                .map(|it| (it.block, trie.root(&it.holder))),
        );
        while !queue.is_empty() {
            // These loads do not wait for each other, so their cache misses overlap.
            let load = |(block, path): (u32, PathId)| {
                (graph.nodes[block as usize], graph.targets(block), path)
            };
            batch.extend(queue.drain(..queue.len().min(BATCH)).map(load));
            std::hint::black_box(batch.iter().filter_map(|(_, targets, _)| targets.first()).max());
            for (node, targets, path) in batch.drain(..) {
                if let Some(site) = node.site {
                    *amounts.entry((site, path)).or_default() += Amount::block(node.size);
                }
                let (link, mut onward) = (node.site.map_or(Link::Inherited, Link::Site), None);
                for &target in targets.iter().filter(|&&target| is_new(target)) {
                    queue.push_back((
                        target,
                        *onward.get_or_insert_with(|| trie.extend(path, link)),
                    ));
                }
            }
        }
    }
    let mut amounts = Vec::from_iter(amounts);
    amounts.sort_unstable_by_key(|&((site, path), amount)| (site, -amount.weight(), path));
    for paths in amounts.chunk_by(|a, b| a.0.0 == b.0.0) {
        let site = paths[0].0.0;
        reach.reachable.insert(site, paths.iter().map(|&(_, amount)| amount).sum());
        let heaviest = paths.iter().take(MOST_PER_SITE);
        reach
            .paths
            .insert(site, heaviest.map(|&((_, path), amount)| trie.path(path, amount)).collect());
    }
    is_reached
}
