//! Judges the checks of one command as a whole.

use super::rules::Rules;
use crate::model::checks::NotRun;
use crate::model::error::{MeasureError, RuleEntry};
use crate::model::outcome::{Decision, Details, Outcome};
use crate::model::reason::Reason;
use crate::model::rules::RuleUsage;
use crate::model::status::Status;
use crate::model::verdict::Verdict;

/// Returns the outcome of a check that was skipped, or could not be started.
pub fn not_run(check: &NotRun) -> Outcome {
    let (verdict, reason) = match &check.why {
        Ok(skip) => (Verdict::Skipped, Reason::Skipped(skip.clone())),
        Err(error) => (Verdict::Error, Reason::Error(error.clone())),
    };
    let decision = Decision { verdict, cause: None, reason, help: None };
    Outcome::decided(decision, Details::new(&check.name, check.kind))
}

/// Makes an error of every check that has not failed, if a declared function was in no process.
/// Its resources were then not watched. Returns that error.
pub fn require_declared_functions(
    rules: &Rules,
    used: &RuleUsage,
    outcomes: &mut Vec<Outcome>,
) -> Option<MeasureError> {
    if outcomes.iter().all(|outcome| outcome.details.processes.is_empty()) {
        return None;
    }
    let &(_, function) = rules.functions_not_found(used).first()?;
    let kind = &rules.resources.entries[function.declaration.kind as usize];
    let resource =
        RuleEntry { name: kind.name.to_string(), place: kind.place.clone().unwrap_or_default() };
    let error = MeasureError::FunctionNotFound { function: function.name.clone(), resource };
    let reason = Reason::Error(error.clone());
    let decision = Decision { verdict: Verdict::Error, cause: None, reason, help: None };
    let revise = |outcome: Outcome| match outcome.decision().verdict {
        Verdict::Pass | Verdict::Inconclusive => {
            Outcome::decided(decision.clone(), outcome.details)
        }
        Verdict::Fail | Verdict::Error | Verdict::Skipped => outcome,
    };
    *outcomes = outcomes.drain(..).map(revise).collect();
    Some(error)
}

/// Returns the exit status for these verdicts. Inconclusive checks alone are no success.
pub fn status(verdicts: impl IntoIterator<Item = Verdict>) -> Status {
    let verdicts = Vec::from_iter(verdicts);
    let has = |verdict: Verdict| verdicts.contains(&verdict);
    if has(Verdict::Fail) {
        Status::Failed
    } else if has(Verdict::Error) || (has(Verdict::Inconclusive) && !has(Verdict::Pass)) {
        Status::Unmeasured
    } else {
        Status::Clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::verdict::Verdict::{Error, Fail, Inconclusive, Pass, Skipped};

    #[test]
    fn a_failure_outranks_an_error_and_doubts_alone_are_no_success() {
        assert_eq!(status([Pass, Error, Fail]), Status::Failed);
        assert_eq!(status([Pass, Error]), Status::Unmeasured);
        assert_eq!(status([Inconclusive, Skipped]), Status::Unmeasured);
        assert_eq!(status([Inconclusive, Pass]), Status::Clean);
        assert_eq!(status([Skipped]), Status::Clean);
    }
}
