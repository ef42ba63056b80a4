//! The platform whose programs can be traced.

/// The target triple of that platform.
pub const TARGET: &str = "x86_64-unknown-linux-gnu";
