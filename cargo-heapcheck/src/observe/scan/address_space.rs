//! Gathers what a scan knows of the memory of a stopped process, apart from its blocks.

use super::threads::Thread;
use crate::observe::heaps::Heaps;
use crate::observe::loaded::Modules;
use crate::os::mappings::Mapping;
use crate::os::memory::Memory;

/// The memory of a stopped process, and what lies where in it.
pub struct AddressSpace<'a> {
    pub memory: &'a Memory,
    pub mappings: &'a [Mapping],
    pub modules: &'a Modules,
    pub threads: &'a [Thread],
    pub heaps: &'a Heaps,
    /// Whether the process was already running when it got the tracer.
    pub is_attached: bool,
}
