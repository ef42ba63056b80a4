//! Decides. Everything here takes values and returns values.

#![forbid(unsafe_code)]

pub mod baseline;
pub mod causes;
pub mod growth;
pub mod infer;
pub mod parts;
pub mod rules;
mod trend;
