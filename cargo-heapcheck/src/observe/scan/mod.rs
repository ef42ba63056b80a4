//! Finds every pointer to a live block: in other blocks, and in the roots around the heap.
//!
//! Any aligned word whose value lies within a block counts as a pointer. Where in doubt, memory is
//! a root: that can make a lost block look reachable, but no reachable one lost.

#![forbid(unsafe_code)]

mod address_space;
mod edges;
mod glibc;
mod holders;
mod index;
mod roots;
mod stacks;
mod thread_locals;
mod thread_records;
mod threads;

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use self::address_space::AddressSpace;
use self::glibc::Heaps;
use self::index::Index;
use self::threads::Thread;
use super::heap::Heap;
use super::ledger::Ledger;
use super::loaded::Modules;
use super::reach;
use super::symbols::Symbols;
use crate::model::error::{AccessFailure, MeasureError};
use crate::model::graph::{Graph, Node};
use crate::model::reach::Reach;
use crate::model::units::SiteId;
use crate::os::memory::Memory;
use crate::os::ptrace;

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
    let (mut graph, modules) = match read_graph(&memory, &threads, blocks, &heap.ledger, symbols) {
        Ok(read) => read,
        Err(error) => return Ok(Err(error)),
    };
    // What follows reads only lost blocks, which do not change.
    drop(stopped);
    thread_records::remove_stale_edges(&mut graph, heap, symbols);
    let reach = reach::trace(&graph, |node| {
        let strong = memory.word(node.address)?;
        let weak = memory.word(node.address + 8)?;
        Some(reach::RcCounts { strong, weak })
    });
    Ok(Ok(Scanned { reach, has_classes: modules.have_classes() }))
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

/// Reads the pointers of a stopped process. It also returns the modules that the process has
/// loaded.
fn read_graph(
    memory: &Memory,
    threads: &[Thread],
    mut blocks: Vec<Node>,
    ledger: &Ledger,
    symbols: &Symbols,
) -> io::Result<(Graph, Modules)> {
    let mappings = memory.mappings()?;
    let modules = Modules::of(&mappings, symbols);
    let mut heaps = Heaps::default();
    if ledger.header().is_glibc_heap.load(Relaxed) != 0 {
        heaps = Heaps::find(memory, &mappings);
        if ledger.is_fork() {
            heaps.add_inherited(memory, &mut blocks)?;
        }
    }
    let index = Index::new(blocks, ledger.header().uses_slack.load(Relaxed) != 0);
    let space =
        AddressSpace { memory, mappings: &mappings, modules: &modules, threads, heaps: &heaps };
    let roots = roots::find(&space, &index, symbols)?;
    let edges = edges::find(memory, &index)?;
    let graph =
        Graph { nodes: index.nodes, first_edges: edges.starts, edges: edges.targets, roots };
    Ok((graph, modules))
}
