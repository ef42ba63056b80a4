//! Decides. Everything here takes values and returns values.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod budget;
pub mod causes;
pub mod growth;
pub mod history;
pub mod infer;
pub mod parts;
pub mod peak;
pub mod reach;
pub mod rules;
pub mod sample;
pub mod series;
mod trend;
