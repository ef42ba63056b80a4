//! The inside of the `cargo heapcheck` command. It has no stable API: use the command.
//!
//! Data moves one way, through `plan`, `drive`, `observe`, `judge` and `report`. Each of the
//! `jobs` strings those stages together for one subcommand.

#![cfg(supported)]
#![deny(unsafe_code)]

mod check;
mod drive;
#[cfg(test)]
mod fuzz;
mod jobs;
mod judge;
mod names;
mod observe;
mod plan;
mod probe;
mod quantity;
mod recording;
mod report;
mod stack;
mod status;
mod system;

#[doc(hidden)]
pub use jobs::main;
