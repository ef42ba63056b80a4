//! Turns the measurement of a check into its verdict.
//!
//! `process` judges one process. `test`, `loops` and `run` put the processes of a check together.

mod budgets;
mod causes;
mod holders;
mod idle;
mod loops;
mod measured;
mod paths;
mod process;
mod resident;
mod resources;
mod run;
mod sites;
mod test;
#[cfg(test)]
pub mod tests;
mod untyped;
mod warnings;

pub use self::idle::excesses as idle_excesses;
pub use self::measured::check;
pub use self::paths::PathNames;
