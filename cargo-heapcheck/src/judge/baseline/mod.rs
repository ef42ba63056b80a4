//! Adds up a check's figures for its baseline, compares them with it, and reads and writes it.

pub mod compare;
mod figures;
pub mod format;

pub use self::figures::{BaselineFigures, Example, Lines, Profile, line_name};
