//! Finds every pointer to a live block: in other blocks, and in the roots around the heap.
//!
//! Any aligned word whose value lies within a block counts as a pointer. Where in doubt, memory is
//! a root: that can make a lost block look reachable, but no reachable one lost. A typed scan then
//! asks the debug info what each of those words is.

#![forbid(unsafe_code)]

mod address_space;
mod edges;
mod holders;
mod index;
mod pages;
mod roots;
mod stacks;
mod thread_locals;
mod thread_records;
mod threads;
mod typed;

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use self::address_space::AddressSpace;
use self::index::Index;
use self::pages::Pages;
use super::heap::Heap;
use super::heaps::{self, Heaps};
use super::loaded::Modules;
use super::reach;
use super::symbols::Symbols;
use crate::model::error::{AccessFailure, MeasureError};
use crate::model::graph::{Graph, Node};
use crate::model::reach::Reach;
use crate::model::units::SiteId;
use crate::os::memory::Memory;
use crate::os::ptrace;

/// How much a scan finds out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Which blocks are lost. Every path is approximate.
    Words,
    /// Also which words are pointers, and in which fields. That reads all the debug info.
    Types,
    /// The same while values are being dropped, so that an `Arc` without references has its own yet.
    TypesInTeardown,
}

/// The result of a scan.
pub struct Scanned {
    pub reach: Reach,
    /// Whether the process has C++ classes.
    pub has_classes: bool,
}

/// Tells why a process could not be scanned.
pub fn access_failure(error: &io::Error) -> AccessFailure {
    if error.kind() == io::ErrorKind::PermissionDenied {
        AccessFailure::Forbidden { settings: ptrace::what_forbids() }
    } else {
        AccessFailure::System { cause: error.to_string() }
    }
}

/// Stops a process, scans it, and lets it go on. The outer error is about its ledger. The inner one
/// says why the process cannot be stopped or read.
pub fn scan(
    pid: u32,
    heap: &mut Heap,
    symbols: &Symbols,
    depth: Depth,
) -> Result<io::Result<Scanned>, MeasureError> {
    let memory = match Memory::open(pid) {
        Ok(memory) => memory,
        Err(error) => return Ok(Err(error)),
    };
    let (stopped, threads) = match threads::stop(pid, heap.ledger.header(), &memory) {
        Ok(stopped) => stopped,
        Err(error) => return Ok(Err(error)),
    };
    let blocks = live_blocks(heap)?;
    let scanned = read(&memory, &threads, blocks, heap, symbols, depth);
    drop(stopped);
    Ok(scanned)
}

fn live_blocks(heap: &mut Heap) -> Result<Vec<Node>, MeasureError> {
    let mut nodes = Vec::new();
    heap.each_block(|block| {
        nodes.push(Node {
            address: block.address,
            size: block.size,
            site: Some(SiteId(block.ledger_site)),
        });
    })?;
    heap.ledger.validate()?;
    heap.merge_sites(nodes.iter_mut().filter_map(|node| node.site.as_mut()))?;
    Ok(nodes)
}

/// Reads the pointers of a stopped process, and follows them.
fn read(
    memory: &Memory,
    threads: &[threads::Thread],
    mut blocks: Vec<Node>,
    heap: &Heap,
    symbols: &Symbols,
    depth: Depth,
) -> io::Result<Scanned> {
    let ledger = &heap.ledger;
    let mappings = memory.split_at_guards(heaps::mappings(memory, ledger)?);
    let modules = Modules::of(&mappings, symbols);
    let mut heaps = Heaps::default();
    let is_glibc = ledger.header().is_glibc_heap.load(Relaxed) != 0;
    // The older blocks of a process that was already running are not known, so its heaps are roots.
    if is_glibc && !ledger.is_attached() {
        heaps = Heaps::find(memory, &mappings);
    }
    // A fork's heaps also have its parent's blocks, which are not in its ledger.
    if ledger.is_fork() {
        heaps.add_inherited(memory, &mut blocks)?;
    } else if !ledger.is_attached() {
        heaps.add_foreign(&mappings, !is_glibc);
    }
    let is_foreign = !is_glibc || mappings.iter().any(|mapping| mapping.is_foreign_heap);
    let usable = if is_foreign { heaps::most_usable_in_class } else { heaps::most_usable };
    let index =
        Index::new(blocks, (ledger.header().uses_slack.load(Relaxed) != 0).then_some(usable));
    let space = AddressSpace {
        memory,
        mappings: &mappings,
        modules: &modules,
        threads,
        heaps: &heaps,
        is_attached: ledger.is_attached(),
    };
    let roots = roots::find(&space, &index, symbols)?;
    let edges = edges::find(memory, &index)?;
    let mut graph = Graph::new(index.nodes, edges.starts, edges.targets, roots);
    thread_records::remove_stale_edges(&mut graph, heap, symbols);
    let mut reach = match depth {
        Depth::Words => Reach::default(),
        Depth::Types | Depth::TypesInTeardown => {
            let is_teardown = depth == Depth::TypesInTeardown;
            typed::label(&mut graph, &edges.offsets, &space, heap, symbols, is_teardown)
        }
    };
    drop(edges.offsets);
    let mut pages = Pages::new(memory);
    reach::trace(&graph, &mut reach, &mut |node| reach::RcCounts {
        strong: pages.word(node.address),
        weak: pages.word(node.address + 8),
    });
    Ok(Scanned { reach, has_classes: modules.have_classes() })
}
