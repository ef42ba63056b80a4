//! Measures a test by repeating it in one process.

mod attempt;
mod deferred_free;
mod process;
mod repeater;
mod settle;
mod statics;
mod strategy;
mod suspects;
mod workload;

pub use self::attempt::measure;
pub use self::strategy::RepeatStrategy;
