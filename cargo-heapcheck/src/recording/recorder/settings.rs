//! Holds the clock and the threshold of a recording that is being made.

use crate::os::clock;
use crate::recording::schema::{NO_ROWS, Time};

/// Unless the user sets it, the threshold rises through these values as rows are written. So a
/// small program is recorded in detail, and the file of a busy one still stays small.
const THRESHOLDS: [Time; 3] = [1_000_000, 10_000_000, 100_000_000];
const ROWS_PER_THRESHOLD: u64 = 100_000;

/// The settings that both of the recorder's threads need.
#[derive(Clone, Copy)]
pub struct RecorderSettings {
    /// The time at which the recording began, on the clock that the tracer uses for its events.
    start: u64,
    fixed_threshold: Option<Time>,
    pub with_contents: bool,
    /// Whether the processes are only looked at now and then.
    pub is_sampled: bool,
}

impl RecorderSettings {
    /// Starts the recording's clock.
    pub fn start(fixed_threshold: Option<Time>, with_contents: bool) -> Self {
        Self {
            start: clock::monotonic_nanoseconds(),
            fixed_threshold,
            with_contents,
            is_sampled: false,
        }
    }

    pub fn of_samples(self) -> Self {
        Self { is_sampled: true, fixed_threshold: Some(NO_ROWS), ..self }
    }

    /// Returns the lifespan from which an allocation gets a row, once so many rows are written.
    #[inline]
    pub fn threshold(self, rows: u64) -> Time {
        let level = ((rows / ROWS_PER_THRESHOLD) as usize).min(THRESHOLDS.len() - 1);
        self.fixed_threshold.unwrap_or(THRESHOLDS[level])
    }

    /// Converts a time on the tracer's clock to one of the recording.
    pub fn since_start(self, nanoseconds: u64) -> Time {
        nanoseconds.saturating_sub(self.start) % (1 << 62)
    }

    pub fn now(self) -> Time {
        self.since_start(clock::monotonic_nanoseconds())
    }
}
