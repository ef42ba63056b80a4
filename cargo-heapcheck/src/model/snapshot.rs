//! The names of the snapshots that a check adds to a recording.

/// The snapshot after a loop's warm-up.
pub const FIRST_SNAPSHOT: &str = "first";

/// The snapshot after its last iteration.
pub const LAST_SNAPSHOT: &str = "last";

/// The snapshot of a run when a signal tells it to stop.
pub const SHUTDOWN_SNAPSHOT: &str = "shutdown";
