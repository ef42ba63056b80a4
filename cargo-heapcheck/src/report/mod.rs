//! Writes results for people and for programs.

#![forbid(unsafe_code)]

mod details;
pub mod json;
mod leaks;
mod plot;
pub mod style;
pub mod summary;
pub mod terminal;
