//! Recordings: one SQLite file with a heap's whole history, and the views of it.

#![forbid(unsafe_code)]

pub mod control;
pub mod export;
pub mod file;
pub mod filter;
mod life;
pub mod page;
mod process;
pub mod recorder;
mod select;
pub mod serve;
pub mod sql;
mod stacks;
pub mod table;
#[cfg(test)]
mod tests;
pub mod text;
pub mod views;

/// What a process never freed.
const END_SNAPSHOT: &str = "end";

/// How many allocations are `notable` in each order.
const NOTABLE: usize = 200;
