//! The functions that the tracer exports in place of glibc's and the C++ runtime's.

mod accounts;
mod cxx;
mod declared;
mod descriptors;
mod environment;
mod exec;
mod exit_guard;
mod library;
mod lifetime;
mod malloc;
mod mappings;
mod owners;
mod pause;
mod repeat;
mod tasks;

pub use environment::Environment;
