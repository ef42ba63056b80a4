//! Turns ledgers, process memory and binaries into measurements.

pub mod allocator;
pub mod contents;
mod elf;
mod events;
pub mod executable;
pub mod harness;
pub mod heap;
pub mod ledger;
mod lines;
mod origin;
pub mod runtime;
pub mod sites;
pub mod symbols;
