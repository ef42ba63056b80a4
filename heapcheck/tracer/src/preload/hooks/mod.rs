//! The functions that the tracer exports in place of glibc's and the C++ runtime's.

mod accounts;
mod cxx;
mod environment;
mod exec;
mod exit_guard;
mod library;
mod lifetime;
mod malloc;
mod pause;
mod repeat;

pub use environment::Environment;
