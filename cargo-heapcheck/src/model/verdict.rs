//! The kinds of check, and the verdicts that one can have.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Test,
    Loop,
    Run,
    Watch,
}

impl Kind {
    /// Whether its checks follow servers, each of which has a series worth a plot.
    pub fn has_servers(self) -> bool {
        matches!(self, Self::Loop | Self::Watch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
    Error,
    Skipped,
}

/// Why a check has no verdict on its growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It was growing when its time ran out, too early to tell from a cache.
    StillGrowing,
    /// Too few iterations fitted into its time.
    TooSlow,
    /// It works only once in a process.
    CannotRepeat,
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::StillGrowing, Self::TooSlow, Self::CannotRepeat];

    /// Returns its name in reports, in flags and in `heapcheck.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::StillGrowing => "still-growing",
            Self::TooSlow => "too-slow",
            Self::CannotRepeat => "cannot-repeat",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
