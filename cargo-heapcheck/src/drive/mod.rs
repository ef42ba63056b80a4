//! Starts, repeats and stops traced processes.

#![forbid(unsafe_code)]

mod failure;
mod family;
mod inbox;
mod iterations;
pub mod proofs;
pub mod run;
pub mod scratch;
mod settle;
pub mod test;
mod test_process;
