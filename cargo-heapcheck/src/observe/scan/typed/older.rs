//! Labels the pointers that lie in blocks from before an attachment, which are in no ledger.
//!
//! No root leads to such a pointer by types. But the functions that have allocated its target took
//! that target's holder as an argument, so their types are tried on the memory around the pointer.
//! One counts if it has a container there whose capacity is exactly the target's size.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::blocks::Labeller;
use super::descent::Word;
use super::view::View;
use crate::model::graph::{Rank, UNTYPED};
use crate::model::pointer::Step;
use crate::model::stack::Origin;
use crate::model::units::SiteId;
use crate::observe::dwarf::{self, Entry};
use crate::observe::heap::Heap;
use crate::observe::types::Type;

/// The innermost calls of a site whose arguments are tried.
const MOST_CALLS: usize = 16;

const MOST_TYPES: usize = 24;

/// The most bytes of a type that are tried.
const LARGEST_TYPE: u64 = 1024;

/// The pointers to one site's blocks that are tried, largest block first.
const MOST_TRIES: usize = 16;

pub fn label(labeller: &mut Labeller, heap: &Heap) {
    let (roots, nodes) = (&labeller.graph.roots, &labeller.graph.nodes);
    let is_open =
        |&root: &usize| roots[root].rank == Rank::Mapping && roots[root].pointer == UNTYPED;
    let mut open = Vec::from_iter((0..roots.len()).filter(is_open));
    open.sort_by_key(|&root| u64::MAX - nodes[roots[root].block as usize].size);
    let mut sites: FxHashMap<SiteId, (usize, Vec<Rc<Type>>)> = FxHashMap::default();
    for root in open {
        let (address, block) =
            (labeller.graph.roots[root].address, labeller.graph.roots[root].block);
        let Some(site) = labeller.graph.nodes[block as usize].site else { continue };
        let (tries, types) =
            sites.entry(site).or_insert_with(|| (0, argument_types(labeller, heap, site)));
        *tries += 1;
        if *tries <= MOST_TRIES
            && let Some(word) =
                types.iter().find_map(|holder| word_in(labeller, holder, address, block))
        {
            labeller.graph.roots[root].pointer = labeller.label(word, address, block);
        }
    }
}

/// Returns the word at an address, if a value of some type around it would own `block` by that word.
/// If it could do so by several of its fields, the first is a guess.
fn word_in(labeller: &mut Labeller, holder: &Rc<Type>, address: u64, block: u32) -> Option<Word> {
    let mut fitting: Vec<(Word, Vec<Rc<Step>>)> = Vec::new();
    for offset in (0..holder.size.min(LARGEST_TYPE)).step_by(8) {
        let word =
            labeller.descent.word_in(&View::one(Rc::clone(holder), address - offset), address);
        if labeller.is_buffer_of(&word.target, block) {
            fitting.push((word, labeller.descent.steps.clone()));
        }
    }
    let is_ambiguous = fitting.len() > 1;
    let (word, steps) = fitting.into_iter().next()?;
    labeller.descent.steps = steps;
    Some(Word { is_doubtful: word.is_doubtful || is_ambiguous, ..word })
}

/// Lists the types that the functions of a site refer to, the user's own first.
fn argument_types(labeller: &mut Labeller, heap: &Heap, site: SiteId) -> Vec<Rc<Type>> {
    let mut entries: Vec<Entry> = Vec::new();
    for call in heap.calls(site).into_iter().take(MOST_CALLS) {
        let Some(catalog) = call.module.and_then(|module| labeller.symbols.catalog(&module)) else {
            continue;
        };
        for function in dwarf::functions_at(catalog, call.address) {
            let parameters = function.parameters().into_iter().chain(function.variables());
            let pointers =
                parameters.filter_map(Entry::type_entry).filter(|entry| entry.is_pointer());
            for pointee in pointers.filter_map(Entry::type_entry) {
                if pointee.is_rust() && pointee.size() >= 16 && !entries.contains(&pointee) {
                    entries.push(pointee);
                }
            }
        }
    }
    let types = &mut labeller.descent.types;
    // What a future holds is in the future, and not in an older block.
    entries.retain(|&entry| !types.get(entry).is_async_body());
    entries.sort_by_cached_key(|&entry| types.origin(entry) != Origin::User);
    entries.into_iter().take(MOST_TYPES).map(|entry| types.get(entry)).collect()
}
