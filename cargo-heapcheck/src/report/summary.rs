//! Counts the verdicts, so that a green run never says more than was measured.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::schema::Check;
use crate::model::units::{count, grouped, size};
use crate::model::verdict::{Cause, Verdict};

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub passed: usize,
    pub failed: usize,
    pub inconclusive: usize,
    pub errors: usize,
    pub skipped: usize,
    /// The checks, of any verdict, that have a site which is allowed.
    pub allowed: usize,
    /// Bytes per iteration at those sites.
    pub allowed_growth: f64,
    /// The inconclusive checks, by cause.
    pub causes: BTreeMap<String, usize>,
}

impl Summary {
    pub fn of(checks: &[Check]) -> Self {
        let with = |verdict| checks.iter().filter(move |check| check.verdict == verdict);
        let because =
            |cause| with(Verdict::Inconclusive).filter(|check| check.cause == Some(cause)).count();
        let allowed = checks.iter().flat_map(Check::sites).filter(|site| site.allowed.is_some());
        Self {
            allowed: checks
                .iter()
                .filter(|it| it.sites().any(|site| site.allowed.is_some()))
                .count(),
            allowed_growth: allowed
                .filter_map(|site| site.growth)
                .fold(0.0, |sum, rate| sum + rate.bytes),
            passed: with(Verdict::Pass).count(),
            failed: with(Verdict::Fail).count(),
            inconclusive: with(Verdict::Inconclusive).count(),
            errors: with(Verdict::Error).count(),
            skipped: with(Verdict::Skipped).count(),
            causes: Cause::ALL
                .into_iter()
                .map(|cause| (cause.to_string(), because(cause)))
                .collect(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let part = |number: usize, what: &str| {
            (number > 0).then(|| format!("{} {what}", grouped(number as i64)))
        };
        let causes: Vec<String> =
            self.causes.iter().filter_map(|(cause, &number)| part(number, cause)).collect();
        let parts = [
            Some(format!("{} passed", grouped(self.passed as i64))),
            part(self.failed, "failed"),
            part(self.inconclusive, &format!("inconclusive ({})", causes.join(", "))),
            (self.errors > 0).then(|| count(self.errors, "error")),
            part(self.skipped, "skipped"),
            part(
                self.allowed,
                &format!("with allowed growth ({} per iteration)", size(self.allowed_growth)),
            )
            .filter(|_| self.allowed_growth > 0.0),
        ];
        out.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}
