//! The exit statuses, and the errors that choose one.

use std::fmt;

use crate::check::{Check, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Clean = 0,
    Failed = 1,
    Usage = 2,
    Unmeasured = 3,
}

impl Status {
    pub fn of(checks: &[Check]) -> Self {
        let any = |wanted: Verdict| checks.iter().any(|check| check.verdict == wanted);
        if any(Verdict::Fail) {
            Self::Failed
        } else if any(Verdict::Error) || (any(Verdict::Inconclusive) && !any(Verdict::Pass)) {
            Self::Unmeasured
        } else {
            Self::Clean
        }
    }
}

/// The command line or the configuration is wrong. Any other error means "could not measure".
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    UsageError(message.into()).into()
}
