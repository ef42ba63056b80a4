//! The plain types that the other folders pass to each other. Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

pub mod budget;
pub mod error;
pub mod exit;
pub mod failure;
pub mod graph;
pub mod harness;
pub mod history;
pub mod idle;
pub mod names;
pub mod partition;
pub mod platform;
pub mod reach;
pub mod resource_kinds;
pub mod resources;
pub mod runtime;
pub mod sample;
pub mod series;
pub mod snapshot;
pub mod stack;
pub mod status;
pub mod std_internals;
pub mod table;
pub mod units;
