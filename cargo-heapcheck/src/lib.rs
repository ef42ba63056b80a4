//! The inside of the `cargo heapcheck` command. It has no stable API: use the command.
//!
//! Data moves one way, through `plan`, `drive`, `observe`, `judge` and `report`. Each of the
//! `commands` strings those stages together for one subcommand.

#![cfg(supported)]
#![deny(unsafe_code)]

mod commands;
mod drive;
#[cfg(test)]
mod fuzz;
mod judge;
mod model;
mod observe;
mod os;
mod plan;
mod probe;
mod recording;
mod report;

#[doc(hidden)]
pub use commands::main;
