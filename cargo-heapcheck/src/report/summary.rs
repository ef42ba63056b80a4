//! Counts the verdicts, so that a green run never says more than was measured.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::base;
use super::schema::Check;
use crate::model::base::OLD_LEAK;
use crate::model::process_report::Site;
use crate::model::units::{count, grouped, size};
use crate::model::verdict::{Cause, Verdict};

/// The number of checks with each verdict.
#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub passed: usize,
    pub failed: usize,
    pub inconclusive: usize,
    pub errors: usize,
    pub skipped: usize,
    /// The number of checks, of any verdict, that have a warning.
    pub warnings: usize,
    /// The number of checks, of any verdict, that have a site which is allowed.
    pub allowed: usize,
    /// The bytes per iteration that those sites gain.
    pub allowed_growth: f64,
    /// The number of checks with a leak that the base has too. Those sites do not count as allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_leaks: Option<usize>,
    /// The number of inconclusive checks with each cause.
    pub causes: BTreeMap<String, usize>,
}

impl Summary {
    pub fn of(checks: &[Check]) -> Self {
        let with = |verdict| checks.iter().filter(move |check| check.verdict == verdict);
        let because =
            |cause| with(Verdict::Inconclusive).filter(|check| check.cause == Some(cause)).count();
        let is_allowed = |site: &Site| site.allowed.as_ref().is_some_and(|why| why != OLD_LEAK);
        let allowed = checks.iter().flat_map(Check::sites).filter(|site| is_allowed(site));
        Self {
            old_leaks: base::commit(checks).map(|_| base::with_old_leaks(checks).len()),
            allowed: checks.iter().filter(|check| check.sites().any(is_allowed)).count(),
            allowed_growth: allowed
                .filter_map(|site| site.growth)
                .fold(0.0, |sum, rate| sum + rate.bytes),
            warnings: checks.iter().filter(|check| check.has_warning()).count(),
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
        let numbered = |number: usize, what: &str| format!("{} {what}", grouped(number as i64));
        let mut parts = vec![numbered(self.passed, "passed")];
        if self.failed > 0 {
            parts.push(numbered(self.failed, "failed"));
        }
        if self.inconclusive > 0 {
            let causes = self.causes.iter().filter(|&(_, &number)| number > 0);
            let causes = Vec::from_iter(causes.map(|(cause, &number)| numbered(number, cause)));
            parts.push(numbered(
                self.inconclusive,
                &format!("inconclusive ({})", causes.join(", ")),
            ));
        }
        if self.errors > 0 {
            parts.push(count(self.errors, "error"));
        }
        if self.skipped > 0 {
            parts.push(numbered(self.skipped, "skipped"));
        }
        if self.warnings > 0 {
            parts.push(numbered(self.warnings, "with a warning"));
        }
        if let Some(old_leaks @ 1..) = self.old_leaks {
            parts.push(numbered(old_leaks, "with an old leak"));
        }
        if self.allowed > 0 && self.allowed_growth > 0.0 {
            let what = format!("with allowed growth ({} per iteration)", size(self.allowed_growth));
            parts.push(numbered(self.allowed, &what));
        }
        out.write_str(&parts.join(", "))
    }
}
