//! Measures a loop: starts its processes, and repeats its step against them.

mod attempt;
mod environment;
mod idle;
pub mod roles;
mod runner;
mod server;
mod settle;
mod startup;

pub use self::attempt::measure;
