//! Turns the outcome of a check into its entry in the JSON report.

use super::{findings, notes, phrases, reasons};
use crate::model::outcome::Outcome;
use crate::model::units::Period;
use crate::report::schema::Check;

pub fn check(outcome: Outcome) -> Check {
    let decision = outcome.decision().clone();
    let details = outcome.details;
    let per = Period(details.iterations_per_hour);
    let processes = details.processes.into_iter().map(|process| process.worded(phrases::resource));
    Check {
        name: details.name,
        kind: details.kind,
        verdict: decision.verdict,
        cause: decision.cause,
        reason: reasons::reason(&decision.reason, per),
        help: reasons::help(&decision),
        iterations: details.iterations,
        iterations_per_hour: details.iterations_per_hour,
        findings: details
            .findings
            .into_iter()
            .map(|finding| findings::finding(finding, per))
            .collect(),
        notes: details.notes.iter().map(|note| notes::note(note, per)).collect(),
        processes: processes.collect(),
        log: details.log,
        idle: details.idle,
        baseline: details.baseline,
        base: details.base,
        output: details.output,
        rerun: details.rerun,
        seconds: details.seconds,
    }
}
