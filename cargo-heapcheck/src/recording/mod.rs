//! Writes a heap's whole history to one SQLite file, and shows views of such a file.

#![forbid(unsafe_code)]

mod allocation;
pub mod control;
pub mod export;
pub mod file;
pub mod filter;
mod page;
pub mod recorder;
mod schema;
mod select;
pub mod serve;
pub mod sql;
mod stacks;
mod svg;
#[cfg(test)]
mod tests;
pub mod views;
