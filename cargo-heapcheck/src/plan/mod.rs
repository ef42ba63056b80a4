//! Turns the user's options, `heapcheck.toml` and cargo's answers into a list of checks.

#![forbid(unsafe_code)]

pub mod baselines;
pub mod binaries;
pub mod cargo;
pub mod checkout;
pub mod config;
mod debug_info;
pub mod doctests;
pub mod filter;
pub mod git;
pub mod kept_base;
pub mod launch;
mod listing;
pub mod loops;
pub mod program;
pub mod project_config;
pub mod selection;
pub mod settings;
pub mod source;
pub mod tests;
pub mod threads;
pub mod variables;
pub mod workspace;
