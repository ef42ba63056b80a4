//! Defines the settings of one check, and their defaults.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::budget::Budgets;
use super::finding::FindingKind;
use super::units::Iteration;
use super::verdict::Cause;

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// The greatest value of `max_iterations`.
pub const MOST_ITERATIONS: Iteration = 1 << 30;

/// An outcome that fails a check only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    /// Memory climbed for as long as a test worked.
    Buildup,
    /// Async tasks are left that are not going to end.
    Task,
    /// A large container has been emptied, and keeps its capacity.
    Slack,
    /// Any kind of warning.
    Warnings,
}

impl Denial {
    /// Returns its name in flags and in `heapcheck.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::StillGrowing => Cause::StillGrowing.name(),
            Self::TooSlow => Cause::TooSlow.name(),
            Self::CannotRepeat => Cause::CannotRepeat.name(),
            Self::Lost => "lost",
            Self::Buildup => "buildup",
            Self::Task => "task",
            Self::Slack => "slack",
            Self::Warnings => "warnings",
        }
    }

    /// Whether it makes a kind of finding fail.
    pub fn covers(self, kind: FindingKind) -> bool {
        match self {
            Self::Lost => kind == FindingKind::Lost,
            Self::Buildup => kind == FindingKind::Buildup,
            Self::Task => kind == FindingKind::Task,
            Self::Slack => kind == FindingKind::Slack,
            Self::Warnings => kind.is_warning(),
            Self::StillGrowing | Self::TooSlow | Self::CannotRepeat => false,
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

/// The settings of one check, from the defaults, `heapcheck.toml` and the command line.
#[derive(Clone, Debug)]
pub struct Settings {
    pub budgets: Budgets,
    /// Whether the check is compared with a baseline.
    pub baseline: bool,
    /// How far a figure may rise above its baseline, as a fraction.
    pub tolerance: f64,
    /// How long a growing check may spend on further iterations.
    pub time: Duration,
    /// Whether `time` is the default, which stretches for a check that grows steadily.
    pub time_can_stretch: bool,
    /// How long one iteration may take before it counts as a hang.
    pub timeout: Duration,
    /// There is no pass before this many iterations.
    pub min_iterations: Iteration,
    pub max_iterations: Iteration,
    pub deny: Vec<Denial>,
    /// Whether the check runs with no other beside it.
    pub serial: bool,
    /// Whether a test may run more than once.
    pub repeat: bool,
    /// The reason not to run the check.
    pub skip: Option<String>,
    /// The reason why all its growth is accepted.
    pub allow: Option<String>,
    /// The functions whose growth is accepted because the base revision has it.
    pub old_leaks: BTreeSet<String>,
    /// Whether its five figures are wanted even without a budget.
    pub shows_figures: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            budgets: Budgets::new(),
            baseline: false,
            tolerance: 0.05,
            time: DEFAULT_TIME,
            timeout: Duration::from_secs(600),
            time_can_stretch: true,
            min_iterations: 1,
            max_iterations: 65_536,
            deny: Vec::new(),
            serial: false,
            repeat: true,
            skip: None,
            allow: None,
            old_leaks: BTreeSet::new(),
            shows_figures: false,
        }
    }
}
