//! The names of the snapshots that a loop adds to a recording.

/// The snapshot after a loop's warm-up.
pub const FIRST_SNAPSHOT: &str = "first";

/// The snapshot after its last iteration.
pub const LAST_SNAPSHOT: &str = "last";
