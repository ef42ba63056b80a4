//! The plain types that the other folders pass to each other. Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod budget;
pub mod checks;
pub mod containers;
pub mod course;
pub mod error;
pub mod executors;
pub mod exit;
pub mod failure;
pub mod finding;
pub mod graph;
pub mod harness;
pub mod history;
pub mod idle;
pub mod launch;
pub mod library_internals;
pub mod loop_spec;
pub mod measurement;
pub mod names;
pub mod note;
pub mod outcome;
pub mod partition;
pub mod platform;
pub mod pointer;
pub mod process_report;
pub mod reach;
pub mod reason;
pub mod resource_kinds;
pub mod resource_report;
pub mod resources;
pub mod rules;
pub mod runtime;
pub mod sample;
pub mod series;
pub mod settings;
pub mod snapshot;
pub mod snippet;
pub mod stack;
pub mod stacks;
pub mod status;
pub mod std_internals;
pub mod table;
pub mod units;
pub mod verdict;
