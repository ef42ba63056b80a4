//! Every sentence about a check.

pub mod errors;
pub mod phrases;
