//! Baselines: a check's figures by function and type, their file format, and how two compare.

pub mod compare;
mod figures;
pub mod format;

pub use self::figures::{BaselineFigures, Example, Lines, Profile, line_name};
