//! Holds a check to the same check at another revision, and fails only what has become worse.

mod leaks;
mod record;
mod regression;

pub use self::record::{Base, Record};
pub use self::regression::Regression;
