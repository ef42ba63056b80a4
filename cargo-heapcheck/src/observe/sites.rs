//! Merges the ledger's sites, which are per thread, into one site for each distinct stack.

#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use heapcheck_tracer::ledger::{self, MAX_FRAMES, Node, Page, PageKind};
use heapcheck_tracer::protocol::TRACER_SUFFIX;
use rustc_hash::FxHashMap;

use super::ledger::path;
use crate::model::error::MeasureError;
use crate::model::units::SiteId;

/// The address of the one call in a stack that is unknown.
const NOWHERE: u64 = u64::MAX - 1;

/// A file of code, wherever it is loaded.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

impl Module {
    /// By a check's path for it, or by the file that those lead to.
    pub fn is_tracer(&self) -> bool {
        self.path.as_os_str().as_encoded_bytes().ends_with(TRACER_SUFFIX.as_bytes())
    }
}

/// A frame before it is symbolised.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// `None` for generated code.
    pub module: Option<Arc<Module>>,
    /// Within the call instruction, in the module's own terms.
    pub address: u64,
}

/// The stacks of one process, or of several that are judged as one. A clone shares them.
#[derive(Clone, Default)]
pub struct CallTree(Rc<RefCell<Trie>>);

/// A site's id is that of its innermost node.
#[derive(Default)]
struct Trie {
    nodes: Vec<(Option<SiteId>, Call)>,
    node_ids: FxHashMap<(Option<SiteId>, Option<usize>, u64), SiteId>,
    modules: Vec<Arc<Module>>,
}

impl CallTree {
    /// Innermost first.
    pub fn calls(&self, site: SiteId) -> Vec<Call> {
        let nodes = &self.0.borrow().nodes;
        let path = std::iter::successors(Some(&nodes[site.0 as usize]), |(caller, _)| {
            caller.map(|id| &nodes[id.0 as usize])
        });
        path.map(|(_, call)| call).filter(|call| call.address != NOWHERE).cloned().collect()
    }

    /// The calls that were added after the first `known`, each with its caller. A call's place among
    /// all is the id of the site whose innermost it is.
    pub fn added_since(&self, known: usize) -> Vec<(Option<SiteId>, Call)> {
        self.0.borrow().nodes[known..].to_vec()
    }

    /// Returns the modules that the calls are in.
    pub fn modules(&self) -> Vec<Arc<Module>> {
        self.0.borrow().modules.clone()
    }

    fn module(&self, module: Module) -> usize {
        let modules = &mut self.0.borrow_mut().modules;
        modules.iter().position(|known| **known == module).unwrap_or_else(|| {
            modules.push(Arc::new(module));
            modules.len() - 1
        })
    }

    fn node(&self, caller: Option<SiteId>, module: Option<usize>, address: u64) -> SiteId {
        let Trie { nodes, node_ids, modules } = &mut *self.0.borrow_mut();
        *node_ids.entry((caller, module, address)).or_insert_with(|| {
            let module = module.map(|index| Arc::clone(&modules[index]));
            nodes.push((caller, Call { module, address }));
            SiteId(nodes.len() as u32 - 1)
        })
    }
}

/// Where one ledger's sites are among the stacks.
#[derive(Default)]
pub struct Sites {
    pub stacks: CallTree,
    /// The ledger's module numbers, as an index among the stacks' modules and a bias.
    ledger_modules: FxHashMap<u32, (usize, u64)>,
    ledger_nodes: FxHashMap<u32, SiteId>,
    /// The page for each first id.
    site_pages: BTreeMap<u32, usize>,
    /// The ledger's pages below this are known, except for the `unfinished`.
    indexed: usize,
    unfinished: Vec<usize>,
}

impl Sites {
    pub fn among(stacks: &CallTree) -> Self {
        Self { stacks: stacks.clone(), ..Self::default() }
    }

    fn record<'p>(
        &mut self,
        pages: &'p [Page],
        ledger_site: u32,
    ) -> Result<&'p ledger::Site, MeasureError> {
        self.index(pages);
        let (&first, &page) =
            self.site_pages.range(..=ledger_site).next_back().ok_or(MeasureError::DamagedLedger)?;
        pages[page]
            .finished::<ledger::Site>()
            .get((ledger_site - first) as usize)
            .ok_or(MeasureError::DamagedLedger)
    }

    /// The site of a block or an event.
    pub fn resolve(&mut self, pages: &[Page], ledger_site: u32) -> Result<SiteId, MeasureError> {
        let node = self.record(pages, ledger_site)?.node.load(Relaxed);
        self.merge(pages, node).ok_or(MeasureError::DamagedLedger)
    }

    /// The ids of its owner and its operation.
    pub fn labels(&mut self, pages: &[Page], ledger_site: u32) -> Result<[u32; 2], MeasureError> {
        let record = self.record(pages, ledger_site)?;
        Ok([record.owner.load(Relaxed), record.operation.load(Relaxed)])
    }

    /// The site whose innermost frame is a node of the ledger. For 0 it has no frames.
    pub fn of_node(&mut self, pages: &[Page], node: u32) -> Result<SiteId, MeasureError> {
        self.index(pages);
        if node == 0 {
            Ok(self.stacks.node(None, None, NOWHERE))
        } else {
            self.merge(pages, node).ok_or(MeasureError::DamagedLedger)
        }
    }

    fn index(&mut self, pages: &[Page]) {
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
        let index = self.stacks.module(module);
        self.ledger_modules.insert(record.number.load(Relaxed), (index, record.bias.load(Relaxed)));
    }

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
            let module = self.ledger_modules.get(&node.module.load(Relaxed)).copied();
            let address = node
                .return_address
                .load(Relaxed)
                .wrapping_sub(module.map_or(0, |(_, bias)| bias))
                .wrapping_sub(1);
            let merged = self.stacks.node(caller, module.map(|(index, _)| index), address);
            self.ledger_nodes.insert(id, merged);
            caller = Some(merged);
        }
        caller
    }
}
