//! What shows a watch while it goes on.

use std::time::Duration;

use crate::judge::progress::Policy;
use crate::model::measurement::Measurement;
use crate::model::stacks::Stacks;

/// What the user asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// A scan, to find the holders.
    Scan,
    Stop,
}

pub trait Viewer {
    /// Whether a program that is started must not write to the terminal.
    fn needs_terminal(&self) -> bool;

    /// Is told that the watch has begun, and for how long attaching has paused the process.
    fn begin(&self, pid: u32, pause: Option<Duration>);

    /// Returns the time from one call of [`Self::show`] to the next, after so long.
    fn interval(&self, elapsed: Duration) -> Duration;

    /// Shows what has been measured so far, and the end of what the program has printed.
    fn show(&self, measurement: &Measurement, policy: &Policy, stacks: &dyn Stacks, output: &str);

    fn request(&self) -> Option<Request>;

    /// Is told that no more samples are taken.
    fn end(&self);
}
