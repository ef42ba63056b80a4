//! Wraps the parts of the operating system that only probes need.

#![forbid(unsafe_code)]

pub mod breakpoints;
pub mod descriptors;
pub mod kernel;
pub mod signals;
pub mod stops;
