//! The platform whose programs can be traced, which is the one that the command is built for.

/// The target triple of that platform.
pub const TARGET: &str = env!("HEAPCHECK_TARGET");
