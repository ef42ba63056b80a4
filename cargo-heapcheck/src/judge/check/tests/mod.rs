//! Measurements made by hand, and the verdicts that they must get.

mod baselines;
pub mod given;
mod loops;
mod runs;
mod tests_and_sections;
