//! The settings of one check.

use std::time::Duration;

use serde::Deserialize;

use super::budget::Budgets;
use super::units::Iteration;
use super::verdict::Cause;

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// What fails a check only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Denial {
    /// It was growing when its time ran out, too early to tell from a cache.
    StillGrowing,
    /// Too few iterations fitted into its time.
    TooSlow,
    /// It works only once in a process.
    CannotRepeat,
    /// A single run has left blocks that nothing points to.
    Lost,
}

impl Denial {
    /// Returns its name in flags and in `heapcheck.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::StillGrowing => Cause::StillGrowing.name(),
            Self::TooSlow => Cause::TooSlow.name(),
            Self::CannotRepeat => Cause::CannotRepeat.name(),
            Self::Lost => "lost",
        }
    }
}

impl From<Cause> for Denial {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::StillGrowing => Self::StillGrowing,
            Cause::TooSlow => Self::TooSlow,
            Cause::CannotRepeat => Self::CannotRepeat,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub budgets: Budgets,
    pub baseline: bool,
    /// How far a figure may rise above its baseline, as a fraction.
    pub tolerance: f64,
    pub time: Duration,
    pub timeout: Duration,
    pub max_iterations: Iteration,
    pub deny: Vec<Denial>,
    pub serial: bool,
    pub repeat: bool,
    pub skip: Option<String>,
    /// Why all its growth is accepted.
    pub allow: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            budgets: Budgets::new(),
            baseline: false,
            tolerance: 0.05,
            time: DEFAULT_TIME,
            timeout: Duration::from_secs(600),
            max_iterations: 65_536,
            deny: Vec::new(),
            serial: false,
            repeat: true,
            skip: None,
            allow: None,
        }
    }
}
