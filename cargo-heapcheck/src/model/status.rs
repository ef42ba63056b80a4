//! The exit statuses, and the errors that choose one.

use crate::report::schema::{Check, Verdict};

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
