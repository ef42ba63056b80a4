//! Turns the command line, `heapcheck.toml` and cargo's answers into a list of checks.

#![forbid(unsafe_code)]

pub mod binaries;
pub mod cargo;
pub mod cli;
pub mod config;
pub mod launch;
pub mod settings;
mod source;
pub mod tests;
pub mod workspace;
