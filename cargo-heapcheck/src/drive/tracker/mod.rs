//! Measures traced processes, whether they belong to a test, to a loop or to a run.

mod course;
mod filter;
mod peaks;
mod processes;
mod resources;
mod sampler;
mod watching;

pub use self::processes::{Subject, Tracker, Watch};
