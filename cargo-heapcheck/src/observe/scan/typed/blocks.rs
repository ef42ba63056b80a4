//! Gives blocks their types, and labels the edges of each block that has one.
//!
//! A block gets its type from the pointer that owns it, or else from its site.

use std::collections::BTreeMap;
use std::mem::Discriminant;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::descent::{Descent, Target, Word};
use super::site_types::{SiteType, SiteTypes};
use super::view::{Slots, View};
use crate::model::graph::{Graph, Node, PointerId};
use crate::model::library_internals::Known;
use crate::model::pointer::{Pointer, PointerKind, Step};
use crate::model::units::SiteId;
use crate::observe::dwarf::Entry;
use crate::observe::loaded::Modules;
use crate::observe::symbols::Symbols;
use crate::observe::types::{Metadata, Shape, Type};

/// The most bytes that a container's block has around its buffer, for alignment and for SIMD.
const MOST_PADDING: u64 = 128;

/// The number of a large block's targets that are fetched from memory together.
const BATCH: usize = 256;

pub struct Labeller<'a> {
    pub graph: &'a mut Graph,
    pub descent: Descent<'a>,
    pub sites: SiteTypes<'a>,
    pub modules: &'a Modules,
    pub symbols: &'a Symbols,
    /// The number of words that come before each edge's pointer in its block.
    pub offsets: &'a [u32],
    pub progress: Progress,
}

/// A word's position in the values of one type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    element: *const Type,
    slots: Discriminant<Slots>,
    offset: u64,
}

#[derive(Default)]
pub struct Progress {
    /// Whether each block's edges have been labelled.
    is_done: Vec<bool>,
    /// The blocks that a pointer has given a type, and that are not yet done.
    pending: BTreeMap<u32, View>,
    /// The ids of the pointers, by their kinds and the addresses of their steps.
    by_identity: FxHashMap<Vec<usize>, PointerId>,
    identity: Vec<usize>,
    /// The words that depend on their places alone, each with the label that it had last.
    fixed: FxHashMap<Place, (Word, PointerId)>,
    /// The same by their values, since each unit of the debug info has its own copy of a type.
    by_value: FxHashMap<Arc<Pointer>, PointerId>,
    used: BTreeMap<SiteId, u64>,
    /// The bytes that views of a shared buffer use. The `Vec` that owns it does not know.
    viewed: BTreeMap<SiteId, u64>,
}

impl Progress {
    pub fn new(blocks: usize) -> Self {
        Self { is_done: vec![false; blocks], ..Self::default() }
    }

    /// Returns the bytes that hold elements, at each site whose blocks are the buffers of containers.
    pub fn into_used(self) -> BTreeMap<SiteId, u64> {
        self.used.into_iter().chain(self.viewed).collect()
    }
}

impl Labeller<'_> {
    /// Labels the blocks that have been given a type, and those that they give one.
    pub fn label_pending(&mut self) {
        while let Some((block, view)) = self.progress.pending.pop_first() {
            self.label_block(block, &view);
        }
    }

    /// Labels the remaining blocks whose sites have a type that is wanted, until there are none.
    pub fn label_by_site(&mut self, is_wanted: fn(&SiteType) -> bool) {
        let is_left = |&block: &u32| {
            !self.progress.is_done[block as usize] && !self.graph.edges_of(block).is_empty()
        };
        let mut remaining = Vec::from_iter((0..self.graph.nodes.len() as u32).filter(is_left));
        loop {
            let before = remaining.len();
            remaining.retain(|&block| {
                if self.progress.is_done[block as usize] {
                    return false;
                }
                let node = self.graph.nodes[block as usize];
                let site_type = self.sites.of(&node, &mut self.descent.types);
                let wanted = site_type.filter(|site_type| is_wanted(site_type));
                let Some(view) = wanted.and_then(|site_type| site_type.view(&node)) else {
                    return true;
                };
                self.label_block(block, &view);
                self.label_pending();
                false
            });
            if remaining.len() == before {
                return;
            }
        }
    }

    fn label_block(&mut self, block: u32, view: &View) {
        self.progress.is_done[block as usize] = true;
        let node = self.graph.nodes[block as usize];
        if let Some((site, used)) = node.site.zip(view.used()) {
            *self.progress.used.entry(site).or_default() += used;
        }
        let edges = self.graph.edges_of(block);
        for edge in edges.clone() {
            if edges.len() > BATCH && (edge - edges.start).is_multiple_of(BATCH) {
                // These loads do not wait for each other, so their cache misses overlap.
                let targets = self.graph.edges[edge..edges.end].iter().take(BATCH);
                std::hint::black_box(
                    targets.map(|&target| self.graph.nodes[target as usize].size).max(),
                );
            }
            let address = node.address.next_multiple_of(8) + 8 * u64::from(self.offsets[edge]);
            // A program may use what the allocator has added to a block, and no type describes that.
            if address < node.address + node.size {
                self.graph.labels[edge] = self.label_in(view, address, self.graph.edges[edge]);
            }
        }
    }

    /// Returns the label for a word of a view, which points to `block`. A descent that reads no
    /// value leads the same way in every block of its type, so it is made only once.
    fn label_in(&mut self, view: &View, address: u64, block: u32) -> PointerId {
        let place = view.slot(address, &mut self.descent.pages).map(|slot| Place {
            element: Rc::as_ptr(&view.element),
            slots: std::mem::discriminant(&view.slots),
            offset: address - slot,
        });
        if let Some((word, label)) =
            place.and_then(|place| self.progress.fixed.get(&place)).cloned()
            && self.kind(word, address, block) == self.graph.kind(label)
        {
            return label;
        }
        let reads = self.descent.pages.reads;
        let word = self.descent.word_in(view, address);
        match place.filter(|_| self.descent.pages.reads == reads) {
            Some(place) => {
                let label = self.label(word.clone(), address, block);
                self.progress.fixed.insert(place, (word, label));
                label
            }
            None => self.label(word, address, block),
        }
    }

    /// Follows a word that points to `block`, and returns the kind of pointer that it proves to be.
    fn kind(&mut self, word: Word, address: u64, block: u32) -> PointerKind {
        let kind = self.follow(word.kind, word.target, address, block);
        if word.is_doubtful { kind.max(PointerKind::Likely) } else { kind }
    }

    /// Returns the label for the word that the latest descent has led to, which points to `block`.
    pub fn label(&mut self, word: Word, address: u64, block: u32) -> PointerId {
        let kind = self.kind(word, address, block);
        let Progress { by_identity, identity, by_value, .. } = &mut self.progress;
        identity.clear();
        identity.push(kind as usize);
        identity.extend(self.descent.steps.iter().map(|step| Rc::as_ptr(step).addr()));
        if let Some(&known) = by_identity.get(identity) {
            return known;
        }
        let steps = self.descent.steps.iter().map(|step| Step::clone(step)).collect();
        let id = *by_value.entry(Arc::new(Pointer { kind, steps })).or_insert_with_key(|pointer| {
            self.graph.pointers.push(Arc::clone(pointer));
            self.graph.pointers.len() as PointerId - 1
        });
        by_identity.insert(identity.clone(), id);
        id
    }

    /// Whether a block is the buffer that a container's header describes.
    pub fn is_buffer_of(&self, target: &Target, block: u32) -> bool {
        let Target::Buffer { view, span } = target else { return false };
        let node = self.graph.nodes[block as usize];
        let padding = if matches!(view.slots, Slots::Table { .. }) { MOST_PADDING } else { 0 };
        span.start.wrapping_sub(node.address) <= padding
            && (node.address + node.size).wrapping_sub(span.end) <= padding
    }

    /// Gives a block the type that a pointer claims for it, and returns the pointer's kind. One that
    /// does not fit its block is a leftover, such as that of a variable which has been moved.
    fn follow(
        &mut self,
        kind: PointerKind,
        target: Target,
        address: u64,
        block: u32,
    ) -> PointerKind {
        let is_buffer = self.is_buffer_of(&target, block);
        let fits = match (kind, target) {
            (_, Target::Buffer { view, .. }) => {
                if is_buffer {
                    self.claim(block, view);
                }
                is_buffer
            }
            (_, Target::Bytes(length)) => {
                let node = self.graph.nodes[block as usize];
                if let Some(site) = node.site.filter(|_| length <= node.size) {
                    *self.progress.viewed.entry(site).or_default() += length;
                }
                true
            }
            (PointerKind::Owning | PointerKind::Counted, Target::Value { pointee, metadata }) => {
                self.follow_owner(pointee, metadata, address, block)
            }
            (PointerKind::Raw, Target::Value { pointee, .. }) if !pointee.is_rust() => {
                if !self.progress.is_done[block as usize] {
                    self.claim_for_raw(pointee, address, block);
                }
                true
            }
            (
                PointerKind::Raw | PointerKind::ListEnd | PointerKind::Sibling,
                Target::Value { pointee, .. },
            ) => {
                if !self.points_to_whole(address, block) {
                    return PointerKind::Borrowed;
                }
                self.claim_for_raw(pointee, address, block);
                self.descent.types.get(pointee).size <= self.graph.nodes[block as usize].size
            }
            _ => true,
        };
        if fits { kind } else { PointerKind::Number }
    }

    /// Follows a `Box`, an `Rc` or the like, and tells whether it fits its block.
    fn follow_owner(
        &mut self,
        pointee: Entry,
        metadata: Metadata,
        address: u64,
        block: u32,
    ) -> bool {
        let (node, pointee) = (self.graph.nodes[block as usize], self.descent.types.get(pointee));
        if self.descent.pages.word(address) != node.address {
            return false;
        }
        let view = match metadata {
            Metadata::None if pointee.size == node.size => Some(View::one(pointee, node.address)),
            // The pointer to an inner node has the type of a leaf.
            Metadata::None => return pointee.known == Some(Known::TreeNode),
            Metadata::Length | Metadata::Vtable => {
                let second = self.descent.pages.word(address + 8);
                self.view_of_unsized(pointee, metadata, second, &node)
            }
        };
        if let Some(view) = view {
            self.claim(block, view);
        }
        true
    }

    /// Returns the view of a block with a slice or a trait object, alone or after reference counts.
    fn view_of_unsized(
        &mut self,
        pointee: Rc<Type>,
        metadata: Metadata,
        second: u64,
        node: &Node,
    ) -> Option<View> {
        let (mut offset, mut element) = (0, pointee);
        if element.known == Some(Known::Counts) {
            let content = element.fields().get(2)?;
            (offset, element) = (content.offset, self.descent.types.get(content.type_entry));
        }
        let (slots, length) = match metadata {
            Metadata::Vtable
                if element.entry.name()?.trim_start_matches('(').starts_with("dyn ") =>
            {
                element =
                    self.descent.types.get(type_of_vtable(second, self.modules, self.symbols)?);
                offset = offset.next_multiple_of(element.entry.alignment());
                (Slots::One, 1)
            }
            Metadata::Length => (Slots::all(second), second),
            _ => return None,
        };
        let end = offset.saturating_add(length.saturating_mul(element.size));
        (node.size.wrapping_sub(end) < 8).then(|| View {
            element,
            start: node.address + offset,
            slots,
        })
    }

    /// Whether a raw pointer leads to the start of its block, or to the value of an `Rc` or an `Arc`.
    fn points_to_whole(&mut self, address: u64, block: u32) -> bool {
        let node = self.graph.nodes[block as usize];
        let offset = self.descent.pages.word(address).wrapping_sub(node.address);
        offset == 0
            || matches!(self.sites.of(&node, &mut self.descent.types), Some(SiteType::Value(value))
                if value.known == Some(Known::Counts)
                    && value.fields().get(2).is_some_and(|content| content.offset == offset))
    }

    /// Gives a block the type of a raw pointer to its start, unless its site has a better one.
    fn claim_for_raw(&mut self, pointee: Entry, address: u64, block: u32) {
        let element = self.descent.types.get(pointee);
        if matches!(element.shape, Shape::Number | Shape::Opaque) || element.size == 0 {
            return;
        }
        let node = self.graph.nodes[block as usize];
        if self
            .sites
            .of(&node, &mut self.descent.types)
            .is_some_and(|known| known.view(&node).is_some())
            || self.descent.pages.word(address) != node.address
        {
            return;
        }
        if element.size == node.size {
            self.sites.learn(&node, Rc::clone(&element));
            self.claim(block, View::one(element, node.address));
        } else if element.size < node.size {
            self.claim(block, View { element, start: node.address, slots: Slots::Guessed });
        }
    }

    /// Of two headers for one buffer, the one with fewer elements is an earlier copy of the other.
    fn claim(&mut self, block: u32, view: View) {
        let Progress { is_done, pending, .. } = &mut self.progress;
        if !is_done[block as usize]
            && pending.get(&block).is_none_or(|other| other.used() < view.used())
        {
            pending.insert(block, view);
        }
    }
}

/// Returns the type that the vtable at an address in memory is for.
pub fn type_of_vtable(address: u64, modules: &Modules, symbols: &Symbols) -> Option<Entry> {
    let module = modules.at(address)?;
    symbols.catalog(&module.binary.module)?.type_of_vtable(address.wrapping_sub(module.bias))
}
