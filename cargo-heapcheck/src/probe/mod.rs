//! Finds out what a process is busy with: CPU samples, calls of functions, and system calls.

#![forbid(unsafe_code)]

mod address_space;
pub mod argument;
pub mod calls;
mod counts;
pub mod cpu;
mod debugger;
pub mod idle;
mod pattern;
pub mod report;
pub mod stack_counts;
pub mod summary;
pub mod syscalls;
pub mod target;
pub mod timer;
