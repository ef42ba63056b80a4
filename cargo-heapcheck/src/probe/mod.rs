//! Finds out what a process is busy with: CPU samples, calls of functions, and system calls.

#![forbid(unsafe_code)]

mod argument;
pub mod binaries;
pub mod calls;
pub mod cpu;
mod follow;
mod functions;
pub mod idle;
pub mod pace;
mod space;
pub mod stacks;
pub mod syscalls;
mod tables;
pub mod target;

pub use self::argument::Argument;
use crate::recording::table::Table;

/// What a probe has found, apart from its stacks.
pub struct Answer {
    pub headline: String,
    /// For the report: totals, and each table, by name.
    pub totals: Vec<(&'static str, u64)>,
    pub tables: Vec<(&'static str, Table)>,
    pub notes: Vec<String>,
}
