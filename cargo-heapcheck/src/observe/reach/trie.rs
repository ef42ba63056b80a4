//! Keeps the distinct paths, by the sites and fields that they lead through. Millions of blocks
//! share a few.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::graph::{Graph, PointerId, Root};
use crate::model::reach::{Link, Path};
use crate::model::units::Amount;

/// The most links that a path has before the rest of it is omitted.
const LONGEST_PATH: u8 = 24;

/// The index of a path's last node.
pub type PathId = u32;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Holder {
    Root(Arc<str>),
    /// A block at the end of another path.
    Link {
        parent: PathId,
        link: Link,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PathNode {
    holder: Holder,
    /// The pointer by which the path leaves its holder.
    pointer: PointerId,
    /// The number of its links.
    length: u8,
    /// Whether a word on the way only looks like a pointer, perhaps in a part that was cut out.
    is_approximate: bool,
}

pub struct PathTrie<'a> {
    graph: &'a Graph,
    nodes: Vec<PathNode>,
    ids: FxHashMap<PathNode, PathId>,
    /// The results of [`PathTrie::extend`] so far.
    extensions: FxHashMap<(PathId, Link, PointerId), PathId>,
}

impl<'a> PathTrie<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            nodes: Vec::new(),
            ids: FxHashMap::default(),
            extensions: FxHashMap::default(),
        }
    }

    fn id(&mut self, node: PathNode) -> PathId {
        *self.ids.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() as PathId - 1
        })
    }

    /// Returns the path that consists of a root alone.
    pub fn root(&mut self, root: &Root) -> PathId {
        self.id(PathNode {
            holder: Holder::Root(Arc::clone(&root.holder)),
            pointer: root.pointer,
            length: 0,
            is_approximate: self.graph.kind(root.pointer).is_approximate(),
        })
    }

    /// Finds the part of a path that comes before a link, if the path has that link.
    fn prefix_before(&self, mut path: PathId, wanted: Link) -> Option<PathId> {
        while let Holder::Link { parent, link } = self.nodes[path as usize].holder {
            if link == wanted {
                return Some(parent);
            }
            path = parent;
        }
        None
    }

    /// Adds a link, and the pointer that leaves it. A path that comes to the same site again is cut
    /// back to where it first did, so that a list or a tree is one link.
    pub fn extend(&mut self, path: PathId, link: Link, pointer: PointerId) -> PathId {
        if let Some(&known) = self.extensions.get(&(path, link, pointer)) {
            return known;
        }
        let parent = self.prefix_before(path, link).unwrap_or(path);
        let length = self.nodes[parent as usize].length + 1;
        let extended = if length > LONGEST_PATH && link != Link::Omitted {
            self.extend(path, Link::Omitted, pointer)
        } else {
            let is_approximate = self.nodes[path as usize].is_approximate
                || self.graph.kind(pointer).is_approximate();
            self.id(PathNode {
                holder: Holder::Link { parent, link },
                pointer,
                length,
                is_approximate,
            })
        };
        self.extensions.insert((path, link, pointer), extended);
        extended
    }

    /// Spells out a path, which holds `amount`.
    pub fn path(&self, mut id: PathId, amount: Amount) -> Path {
        let is_approximate = self.nodes[id as usize].is_approximate;
        let (mut through, mut pointers) = (Vec::new(), Vec::new());
        loop {
            let node = &self.nodes[id as usize];
            pointers.insert(0, Arc::clone(&self.graph.pointers[node.pointer as usize]));
            match &node.holder {
                Holder::Link { parent, link } => {
                    through.insert(0, *link);
                    id = *parent;
                }
                Holder::Root(root) => {
                    return Path {
                        root: Arc::clone(root),
                        through,
                        pointers,
                        is_approximate,
                        amount,
                    };
                }
            }
        }
    }
}
