//! Adds up a check's figures for its baseline, compares them with it, and reads and writes it.

pub mod compare;
mod figures;
pub mod format;
mod margins;
mod moves;
pub mod sums;

pub use self::figures::{
    BaselineFigures, Example, Figures, Lines, Profile, Range, function_of, line_name,
};
