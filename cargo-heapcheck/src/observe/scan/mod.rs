//! Finds every pointer to a live block: in other blocks, and in the roots around the heap.
//!
//! Any aligned word whose value lies within a block counts as a pointer. Where in doubt, memory is
//! a root: that can make a lost block look reachable, but no reachable one lost.

#![forbid(unsafe_code)]

mod edges;
mod glibc;
mod index;
mod records;
mod roots;
mod thread_locals;
mod threads;

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use self::index::Index;
use super::heap::Heap;
use super::loaded::Modules;
use super::memory::Memory;
use super::symbols::Symbols;
use crate::model::error::AccessFailure;
use crate::model::error::MeasureError;
use crate::model::graph::{Graph, Node};
use crate::model::reach::Reach;
use crate::model::units::SiteId;
use crate::observe::reach::{self};
use crate::os::ptrace;

pub struct Scanned {
    pub reach: Reach,
    /// Whether the process has C++ classes.
    pub has_classes: bool,
}

/// Tells why a process could not be scanned.
pub fn access_failure(error: &io::Error) -> AccessFailure {
    if error.kind() == io::ErrorKind::PermissionDenied {
        AccessFailure::Forbidden { settings: ptrace::what_forbids().to_string() }
    } else {
        AccessFailure::System { cause: error.to_string() }
    }
}

/// The inner error says why the process cannot be scanned.
pub fn scan(
    pid: u32,
    heap: &mut Heap,
    symbols: &Symbols,
) -> Result<io::Result<Scanned>, MeasureError> {
    let opened = Memory::open(pid)
        .and_then(|memory| Ok((threads::stop(pid, heap.ledger.header(), &memory)?, memory)));
    let ((stopped, threads), memory) = match opened {
        Ok(opened) => opened,
        Err(error) => return Ok(Err(error)),
    };
    let (mut blocks, header) = (blocks(heap)?, heap.ledger.header());
    let mut graph = memory.mappings().and_then(|mappings| {
        let modules = Modules::of(&mappings, symbols);
        let mut heaps = glibc::Heaps::default();
        if header.is_glibc_heap.load(Relaxed) != 0 {
            heaps = glibc::Heaps::find(&memory, &mappings);
            if heap.ledger.is_fork() {
                heaps.add_inherited(&memory, &mut blocks)?;
            }
        }
        let index = Index::new(blocks, header.uses_slack.load(Relaxed) != 0);
        let process = roots::Process {
            memory: &memory,
            mappings: &mappings,
            modules: &modules,
            threads: &threads,
            heaps: &heaps,
            symbols,
        };
        let (roots, (first_edges, edges)) =
            (roots::find(&process, &index)?, edges::find(&memory, &index)?);
        let has_classes = modules.0.iter().any(|module| module.binary.has_classes);
        Ok((Graph { nodes: index.nodes, first_edges, edges, roots }, has_classes))
    });
    // What follows reads only lost blocks, which do not change.
    drop(stopped);
    if let Ok((graph, _)) = &mut graph {
        records::mute(graph, heap, symbols);
    }
    let first_words =
        |node: &Node| Some([memory.word(node.address)?, memory.word(node.address + 8)?]);
    Ok(graph.map(|(graph, has_classes)| Scanned {
        reach: reach::trace(&graph, first_words),
        has_classes,
    }))
}

fn blocks(heap: &mut Heap) -> Result<Vec<Node>, MeasureError> {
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
