//! Measures. It starts, repeats and stops traced processes, and makes no verdict.
//!
//! [`measure`] is the way in. `test`, `loops`, `run` and `watch` each lead one kind of check. All of them find
//! their processes through `process_tree`, and measure them with the one `tracker`.

#![forbid(unsafe_code)]

mod attach;
mod exit;
mod exports;
mod listener;
mod loops;
mod measure;
mod patch_server;
mod process_tree;
mod run;
mod scratch;
mod session;
mod test;
mod tracker;
mod watch;

pub use self::attach::serve_as_guard;
pub use self::measure::{CheckSpec, measure};
pub use self::scratch::Scratch;
pub use self::session::{Concurrency, Context, Event, Session};
pub use self::test::RepeatStrategy;
pub use self::watch::{Request, Viewer};
