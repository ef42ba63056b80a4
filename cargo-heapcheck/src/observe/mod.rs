//! Turns ledgers, process memory and binaries into measurements.

pub mod allocator;
mod allocator_hint;
pub mod binary;
pub mod classes;
pub mod contents;
mod debug_info;
mod dwarf;
pub mod elf;
pub mod entry_points;
pub mod events;
pub mod executable;
pub mod harness;
pub mod heap;
pub mod idle;
pub mod ledger;
pub mod loaded;
mod origin;
pub mod reach;
pub mod resources;
pub mod runtime;
pub mod scan;
pub mod sites;
pub mod statics;
pub mod symbols;
mod types;
pub mod unwind;
