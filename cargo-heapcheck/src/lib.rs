//! The inside of the `cargo heapcheck` command. It has no stable API: use the command.
//!
//! Data moves one way, through `plan`, `drive`, `observe`, `judge` and `report`. Each of the
//! `commands` strings those stages together for one subcommand.

#![cfg(supported)]
#![deny(unsafe_code)]
// Small parts of the shared folders are used only by a feature. The full build finds dead code.
#![cfg_attr(not(all(feature = "recording", feature = "probe")), allow(dead_code))]

mod commands;
mod drive;
#[cfg(test)]
mod fuzz;
mod judge;
mod model;
mod observe;
mod os;
mod plan;
#[cfg(feature = "probe")]
mod probe;
#[cfg(feature = "recording")]
mod recording;
mod report;

#[doc(hidden)]
pub use commands::main;
