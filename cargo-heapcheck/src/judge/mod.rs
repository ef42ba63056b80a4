//! Decides. Everything here takes values and returns values.

#![forbid(unsafe_code)]

pub mod growth;
pub mod history;
pub mod series;
mod trend;
