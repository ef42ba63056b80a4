//! Decides. This is the only folder that makes a verdict.
//!
//! [`check`] turns a measurement into an [`Assessment`], whose file has the precedence of verdicts.
//! [`progress`] answers `drive`'s question whether to go on. Everything here takes values and
//! returns values: there is no I/O, no clock and no shared mutable state.

#![forbid(unsafe_code)]

mod assessment;
pub mod base;
pub mod baseline;
mod check;
mod classifier;
mod growth;
pub mod holders;
mod infer;
mod parts;
mod policy;
pub mod progress;
mod review;
pub mod rules;
pub mod suite;
mod suspects;
mod trend;

pub use self::assessment::Assessment;
pub use self::check::check;
pub use self::policy::Policy;
pub use self::review::{PROCESSES, Review};
