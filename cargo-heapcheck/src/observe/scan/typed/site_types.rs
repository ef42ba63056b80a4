//! Finds the type of a site's blocks from the type arguments of the functions that allocate them.
//!
//! That is the only way to the type of a block that is lost, or behind a pointer without a type.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::view::{Slots, View};
use crate::model::graph::Node;
use crate::model::library_internals::{ASYNC_TASK_PARTS, Known};
use crate::model::names;
use crate::model::units::SiteId;
use crate::observe::dwarf::{self, Entry};
use crate::observe::heap::Heap;
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;
use crate::observe::types::{Shape, Type, TypeReader};

/// The most calls that lie between `malloc` and the function that knows the type.
const MOST_CALLS: usize = 24;

#[derive(Clone)]
pub enum SiteType {
    /// Each block is one value.
    Value(Rc<Type>),
    /// Each block is made as one value, and may have become another, as `vec![a, b]` does.
    Provisional(Rc<Type>),
    /// Each block is the buffer of a `Vec`.
    Elements(Rc<Type>),
}

impl SiteType {
    /// Returns the view of one of the site's blocks, if its size fits the type.
    pub fn view(&self, node: &Node) -> Option<View> {
        let (Self::Value(element) | Self::Provisional(element) | Self::Elements(element)) = self;
        let (slots, fits) = match self {
            Self::Value(_) | Self::Provisional(_) => (Slots::One, node.size == element.size),
            Self::Elements(_) => (Slots::Unknown, node.size.is_multiple_of(element.size)),
        };
        fits.then(|| View { element: Rc::clone(element), start: node.address, slots })
    }
}

/// What one function on the way from `malloc` says.
#[derive(Clone, Copy)]
enum Clue {
    Boxed(Entry),
    Elements(Entry),
    /// The struct with which async-task points into its block.
    AsyncTask(Entry),
    /// Another function of the standard library.
    Standard,
    /// Rust code that is either a part of the global allocator, or its caller.
    Other,
    /// Code in another language.
    Foreign,
}

pub struct SiteTypes<'a> {
    heap: &'a Heap,
    symbols: &'a Symbols,
    /// By the sites' numbers, the answer for each that has been asked about.
    by_site: Vec<Option<Option<SiteType>>>,
    clues: FxHashMap<Call, Vec<Clue>>,
}

impl<'a> SiteTypes<'a> {
    pub fn new(heap: &'a Heap, symbols: &'a Symbols) -> Self {
        Self { heap, symbols, by_site: Vec::new(), clues: FxHashMap::default() }
    }

    /// Returns the type of the tasks that a block's site allocates, if it allocates tasks.
    #[inline]
    pub fn task(&mut self, node: &Node, types: &mut TypeReader) -> Option<&Rc<Type>> {
        let Some(SiteType::Value(value)) = self.of(node, types) else { return None };
        matches!(value.known, Some(Known::Task | Known::TaskStage)).then_some(value)
    }

    #[inline]
    pub fn of(&mut self, node: &Node, types: &mut TypeReader) -> Option<&SiteType> {
        let site = node.site?;
        if self.answer(site).is_none() {
            *self.answer(site) = Some(self.find(site, node.size, types));
        }
        self.answer(site).as_ref()?.as_ref()
    }

    #[inline]
    fn answer(&mut self, SiteId(site): SiteId) -> &mut Option<Option<SiteType>> {
        if self.by_site.len() <= site as usize {
            self.by_site.resize(site as usize + 1, None);
        }
        &mut self.by_site[site as usize]
    }

    /// Gives a site the type that a pointer has shown one of its blocks to have.
    pub fn learn(&mut self, node: &Node, value: Rc<Type>) {
        if let Some(site) = node.site {
            *self.answer(site) = Some(Some(SiteType::Value(value)));
        }
    }

    #[inline(never)]
    fn find(&mut self, site: SiteId, size: u64, types: &mut TypeReader) -> Option<SiteType> {
        let mut is_past_allocator = false;
        for call in self.heap.calls(site).into_iter().take(MOST_CALLS) {
            let read = |call: &Call| clues(call, self.symbols);
            for clue in self.clues.entry(call).or_insert_with_key(read) {
                match *clue {
                    Clue::Boxed(value) => return Some(boxed(types.get(value))),
                    Clue::Elements(element) => return Some(SiteType::Elements(types.get(element))),
                    Clue::AsyncTask(parts) => {
                        return Some(SiteType::Value(Rc::new(types.async_task(parts, size)?)));
                    }
                    Clue::Standard => is_past_allocator = true,
                    Clue::Other if !is_past_allocator => {}
                    Clue::Other | Clue::Foreign => return None,
                }
            }
        }
        None
    }
}

fn boxed(value: Rc<Type>) -> SiteType {
    let name =
        ["ArcInner<", "RcInner<", "RcBox<"].into_iter().fold(&*value.name, str::trim_start_matches);
    if matches!(value.shape, Shape::Array(_)) || name.starts_with("MaybeUninit<") {
        SiteType::Provisional(value)
    } else {
        SiteType::Value(value)
    }
}

/// Returns a clue for each function of a call, innermost first.
fn clues(call: &Call, symbols: &Symbols) -> Vec<Clue> {
    let Some(catalog) = call.module.as_ref().and_then(|module| symbols.catalog(module)) else {
        return Vec::new();
    };
    dwarf::functions_at(catalog, call.address).into_iter().filter_map(clue).collect()
}

fn clue(function: Entry) -> Option<Clue> {
    let is_in = |module: &str| function.namespace().starts_with(module);
    let argument = || function.type_argument("T");
    Some(if !function.is_rust() {
        Clue::Foreign
    } else if is_in("alloc::boxed::") {
        argument().map_or(Clue::Standard, Clue::Boxed)
    } else if is_in("alloc::raw_vec::") {
        argument().map_or(Clue::Standard, Clue::Elements)
    } else if is_in("async_task::") {
        let mut types = function.variables().into_iter().filter_map(Entry::type_entry);
        let parts = types.find(|parts| names::arguments(&parts.path()).0 == ASYNC_TASK_PARTS);
        parts.map_or(Clue::Other, Clue::AsyncTask)
    } else if is_in("alloc::") {
        Clue::Standard
    } else if names::is_standard(function.namespace()) {
        // `System` is in std, and may be called by the program's own allocator.
        return None;
    } else {
        Clue::Other
    })
}
