//! Tests of memory growth and allocation, for use with `cargo heapcheck`.
//!
//! The command needs no library: it repeats your tests as they are. This crate is for what that
//! cannot see.
//!
//! | To | Use |
//! |---|---|
//! | find what grows while a server, cache or connection lives | [`iterate`], [`iterate_async`] |
//! | assert in code what a piece of it allocates | [`measure`], [`assert_no_allocations`], [`assert_allocations_at_most`] |
//! | measure under plain `cargo test`, or check an optimised build with an unusual allocator | [`Traced`] |
//! | check resources of your own, and say on whose behalf they are held | [`acquired`], [`released`], [`Owner`] |
//! | mark a moment in a recording | [`snapshot`] |
//! | make such checks at run time, one for each fixture file | `Scenario`, with the feature `scenarios` |
//!
//! ```
//! let mut cache = std::collections::HashMap::new();
//! heapcheck::iterate(|| cache.insert("key", vec![0; 100]));
//! ```
//!
//! It builds on every platform that has `std`. The judging is the command's, on Linux.

#![warn(missing_docs)]

mod assertions;
mod interface;
mod iterate;
mod measure;
mod owners;
#[cfg(feature = "scenarios")]
mod scenario;
mod snapshot;
mod tally;
mod traced;
mod tracer;

pub use assertions::{assert_allocations_at_most, assert_no_allocations};
pub use iterate::{iterate, iterate_async};
pub use measure::{NotMeasuring, Usage, measure};
pub use owners::{Operation, Owner, acquired, released};
#[cfg(feature = "scenarios")]
pub use scenario::{Scenario, run_scenarios};
pub use snapshot::snapshot;
pub use traced::Traced;
