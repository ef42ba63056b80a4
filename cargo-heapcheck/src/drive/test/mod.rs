//! Measures a test by repeating it in one process.

mod attempt;
mod checkpoint;
mod children;
mod deferred_free;
mod follow_up;
mod once;
mod process;
mod repeater;
mod samples;
mod settle;
mod statics;
mod strategy;
mod suspects;
mod workload;

pub use self::attempt::measure;
pub use self::strategy::RepeatStrategy;
