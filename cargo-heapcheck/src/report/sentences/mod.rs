//! Every sentence about a check. [`check`] puts an outcome into words.

mod check;
pub mod errors;
mod findings;
mod notes;
pub mod phrases;
mod reasons;
#[cfg(test)]
mod tests;
pub mod warnings;

pub use self::check::check;
