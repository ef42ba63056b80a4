//! Merges the ledger's sites, which are per thread, into one site for each distinct stack.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::{self, MAX_FRAMES, Node, Page, PageKind, Record};
use heapcheck_tracer::protocol::TRACER_SUFFIX;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::{LabelIds, path};
use crate::model::error::MeasureError;
use crate::model::units::SiteId;

/// The address of the placeholder call that stands for a stack without frames.
const UNKNOWN_ADDRESS: u64 = u64::MAX - 1;

/// The identity of an executable or a library, wherever it is loaded.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

impl Module {
    /// Whether this is the tracer, under a check's own link to it or under the file that those lead
    /// to.
    pub fn is_tracer(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(TRACER_SUFFIX.as_bytes())
    }
}

/// A frame before it is symbolised.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// The module that the call is in, or `None` for generated code.
    pub module: Option<Arc<Module>>,
    /// A link-time address within the call instruction.
    pub address: u64,
}

/// The stacks of one process, or of several that are judged as one. A clone shares them.
#[derive(Clone, Default)]
pub struct CallTree(Rc<RefCell<Trie>>);

/// The stacks as a trie of calls. A site's id is the index of its innermost node.
#[derive(Default)]
struct Trie {
    /// Each call, with the node of its caller.
    nodes: Vec<(Option<SiteId>, Call)>,
    node_ids: FxHashMap<NodeKey, SiteId>,
    modules: Vec<Arc<Module>>,
}

/// What tells a node of the trie from all others.
#[derive(PartialEq, Eq, Hash)]
struct NodeKey {
    caller: Option<SiteId>,
    /// An index into the trie's modules.
    module: Option<usize>,
    address: u64,
}

/// A module as one process has loaded it.
#[derive(Clone, Copy)]
struct LedgerModule {
    /// An index into the trie's modules.
    index: usize,
    bias: u64,
}

impl CallTree {
    /// Lists a site's calls, innermost first.
    pub fn calls(&self, site: SiteId) -> Vec<Call> {
        let nodes = &self.0.borrow().nodes;
        let path = std::iter::successors(Some(&nodes[site.0 as usize]), |(caller, _)| {
            caller.map(|id| &nodes[id.0 as usize])
        });
        path.map(|(_, call)| call).filter(|call| call.address != UNKNOWN_ADDRESS).cloned().collect()
    }

    /// Lists the calls that were added after the first `known`, each with its caller. A call's
    /// index among all calls is the id of the site at which it is the innermost.
    pub fn added_since(&self, known: usize) -> Vec<(Option<SiteId>, Call)> {
        self.0.borrow().nodes[known..].to_vec()
    }

    /// Returns the modules that the calls are in.
    pub fn modules(&self) -> Vec<Arc<Module>> {
        self.0.borrow().modules.clone()
    }

    fn intern_module(&self, module: Module) -> usize {
        let modules = &mut self.0.borrow_mut().modules;
        modules.iter().position(|known| **known == module).unwrap_or_else(|| {
            modules.push(Arc::new(module));
            modules.len() - 1
        })
    }

    fn intern_node(&self, caller: Option<SiteId>, module: Option<usize>, address: u64) -> SiteId {
        let Trie { nodes, node_ids, modules } = &mut *self.0.borrow_mut();
        *node_ids.entry(NodeKey { caller, module, address }).or_insert_with(|| {
            let module = module.map(|index| Arc::clone(&modules[index]));
            nodes.push((caller, Call { module, address }));
            SiteId(nodes.len() as u32 - 1)
        })
    }
}

/// The translation of one ledger's sites and nodes into the sites of a [`CallTree`].
#[derive(Default)]
pub struct Sites {
    pub stacks: CallTree,
    /// The modules by the ledger's numbers for them.
    ledger_modules: FxHashMap<u32, LedgerModule>,
    /// The ledger's nodes that have been merged so far.
    ledger_nodes: FxHashMap<u32, SiteId>,
    /// The index of each page of sites, by the id of its first site.
    site_pages: BTreeMap<u32, usize>,
    /// How many of the ledger's pages have been gone through.
    indexed: usize,
    /// The pages among those that were still being written, and need another look.
    unfinished: Vec<usize>,
}

impl Sites {
    pub fn new(stacks: &CallTree) -> Self {
        Self { stacks: stacks.clone(), ..Self::default() }
    }

    fn ledger_site<'p>(
        &mut self,
        pages: &'p [Page],
        ledger_site: u32,
    ) -> Result<&'p ledger::Site, MeasureError> {
        self.index_pages(pages);
        let (&first, &page) =
            self.site_pages.range(..=ledger_site).next_back().ok_or(MeasureError::DamagedLedger)?;
        pages[page]
            .finished::<ledger::Site>()
            .get((ledger_site - first) as usize)
            .ok_or(MeasureError::DamagedLedger)
    }

    /// Returns the merged site for the ledger's site of a block or an event.
    pub fn resolve(&mut self, pages: &[Page], ledger_site: u32) -> Result<SiteId, MeasureError> {
        let node = self.ledger_site(pages, ledger_site)?.node.load(Relaxed);
        self.merge(pages, node).ok_or(MeasureError::DamagedLedger)
    }

    /// Returns the labels that the blocks of one of the ledger's sites have.
    pub fn labels(&mut self, pages: &[Page], ledger_site: u32) -> Result<LabelIds, MeasureError> {
        let site = self.ledger_site(pages, ledger_site)?;
        Ok(LabelIds { owner: site.owner.load(Relaxed), operation: site.operation.load(Relaxed) })
    }

    /// Returns the site whose innermost frame is a node of the ledger. Node 0 gives a site without
    /// frames.
    pub fn of_node(&mut self, pages: &[Page], node: u32) -> Result<SiteId, MeasureError> {
        self.index_pages(pages);
        if node == 0 {
            Ok(self.stacks.intern_node(None, None, UNKNOWN_ADDRESS))
        } else {
            self.merge(pages, node).ok_or(MeasureError::DamagedLedger)
        }
    }

    /// Returns whether some of the ledger's sites would be merged into more than `limit`. It tells
    /// their stacks apart by 64-bit hashes, so it never counts too many.
    pub fn are_more_than(
        &mut self,
        pages: &[Page],
        ledger_sites: impl Iterator<Item = u32>,
        limit: usize,
    ) -> Result<bool, MeasureError> {
        let mut node_hashes = vec![0; pages.len() * Node::PER_PAGE + 1];
        let mut distinct = FxHashSet::default();
        for ledger_site in ledger_sites {
            let node = self.ledger_site(pages, ledger_site)?.node.load(Relaxed);
            let hash = self.hash_stack(pages, node, MAX_FRAMES, &mut node_hashes);
            distinct.insert(hash.ok_or(MeasureError::DamagedLedger)?);
            if distinct.len() > limit {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Hashes the stack of a node, which may have `depth` frames. `known` has the hashes by node,
    /// or 0. Returns `None` if the ledger is damaged.
    fn hash_stack(&self, pages: &[Page], id: u32, depth: usize, known: &mut [u64]) -> Option<u64> {
        if id != 0 && *known.get(id as usize)? == 0 {
            let (page, position) = Page::of_id::<Node>(id)?;
            let node = pages.get(page)?.finished::<Node>().get(position)?;
            let (caller, depth) = (node.caller.load(Relaxed), depth.checked_sub(1)?);
            let (module, address) = self.place_of(node);
            let mut hasher = DefaultHasher::new();
            hasher.write_u64(self.hash_stack(pages, caller, depth, known)?);
            hasher.write_usize(module.unwrap_or(usize::MAX));
            hasher.write_u64(address);
            known[id as usize] = hasher.finish();
        }
        Some(known[id as usize])
    }

    /// Returns the index of a node's module in the trie, and the link-time address of its call.
    fn place_of(&self, node: &Node) -> (Option<usize>, u64) {
        let module = self.ledger_modules.get(&node.module.load(Relaxed));
        let bias = module.map_or(0, |module| module.bias);
        // One byte before the return address is within the call instruction.
        let address = node.return_address.load(Relaxed).wrapping_sub(bias).wrapping_sub(1);
        (module.map(|module| module.index), address)
    }

    /// Notes the pages of sites and of modules that are new.
    fn index_pages(&mut self, pages: &[Page]) {
        for index in
            std::mem::take(&mut self.unfinished).into_iter().chain(self.indexed..pages.len())
        {
            let page = &pages[index];
            let kind = page.kind.load(Acquire);
            if kind == PageKind::Sites as u32 {
                self.site_pages.insert(page.base.load(Relaxed) as u32, index);
            } else if let [record] = page.finished::<ledger::Module>() {
                self.add_module(record);
            } else if kind == 0 || kind == PageKind::Module as u32 {
                self.unfinished.push(index);
            }
        }
        self.indexed = pages.len();
    }

    fn add_module(&mut self, record: &ledger::Module) {
        let module =
            Module { path: path(&record.path), build_id: record.build_id.bytes().collect() };
        let index = self.stacks.intern_module(module);
        let bias = record.bias.load(Relaxed);
        self.ledger_modules.insert(record.number.load(Relaxed), LedgerModule { index, bias });
    }

    /// Adds a node of the ledger and its callers to the stacks. Returns `None` if the ledger is
    /// damaged.
    fn merge(&mut self, pages: &[Page], innermost: u32) -> Option<SiteId> {
        let mut unknown: Vec<(u32, &Node)> = Vec::new();
        let mut id = innermost;
        while id != 0 && !self.ledger_nodes.contains_key(&id) {
            let (page, position) = Page::of_id::<Node>(id)?;
            let node = pages.get(page)?.finished::<Node>().get(position)?;
            unknown.push((id, node));
            if unknown.len() > MAX_FRAMES {
                return None;
            }
            id = node.caller.load(Relaxed);
        }
        let mut caller = self.ledger_nodes.get(&id).copied();
        for (id, node) in unknown.into_iter().rev() {
            let (module, address) = self.place_of(node);
            let merged = self.stacks.intern_node(caller, module, address);
            self.ledger_nodes.insert(id, merged);
            caller = Some(merged);
        }
        caller
    }
}
