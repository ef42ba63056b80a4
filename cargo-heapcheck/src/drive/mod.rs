//! Starts, repeats and stops traced processes.

#![forbid(unsafe_code)]

mod account;
pub mod baseline;
pub mod bench;
mod declaring;
mod exits;
mod failure;
mod family;
mod gauge;
mod holders;
mod inbox;
mod iterations;
pub mod loops;
mod manner;
pub mod peaks;
pub mod proofs;
pub mod resources;
pub mod run;
pub mod scratch;
mod sections;
mod settle;
mod tallies;
pub mod test;
mod test_process;
mod wording;
