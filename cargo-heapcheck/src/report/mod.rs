//! Writes results for people and for programs.

#![forbid(unsafe_code)]

mod allow;
mod base;
mod breaches;
pub mod details;
mod diagnostics;
pub mod frames;
mod github;
mod growth;
mod holders;
mod idle;
pub mod json;
mod junit;
mod leaks;
mod live;
#[cfg(feature = "live-table")]
pub mod live_table;
mod markdown;
pub mod outputs;
mod paragraph;
mod plot;
mod resident;
mod resources;
pub mod schema;
pub mod sentences;
pub mod style;
pub mod summary;
pub mod table;
pub mod terminal;
#[cfg(test)]
pub mod tests;
mod verdicts;
mod warnings;
pub mod watching;

pub use self::sentences::check;
