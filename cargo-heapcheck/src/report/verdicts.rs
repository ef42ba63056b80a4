//! Writes the terminal's text for each verdict, and for the end of a command.

use std::path::Path;
use std::time::Duration;

use super::details::Details;
use super::schema::{Check, Process};
use super::style::{BAD, DOUBT, GOOD, STRONG, status};
use super::summary::Summary;
use super::{base, diagnostics, paragraph, plot};
use crate::model::baseline::{BaselineReport, BaselineState};
use crate::model::status::Status;
use crate::model::units::{Figure, count, iterations};
use crate::model::verdict::{Kind, Verdict};

/// How much the terminal shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

/// Returns what the terminal shows as soon as a check has its verdict.
pub fn lines(check: &Check, verbosity: Verbosity) -> Vec<String> {
    let mut lines = Vec::new();
    if is_shown(check, verbosity) {
        // These are written at once, so that no other thread's output comes between them.
        lines.push(verdict_lines(check, verbosity).join("\n"));
    }
    if verbosity != Verbosity::Quiet {
        lines.extend(check.baseline.as_ref().and_then(baseline_line));
    }
    lines
}

fn is_shown(check: &Check, verbosity: Verbosity) -> bool {
    match (verbosity, check.verdict) {
        (Verbosity::Verbose, _) | (_, Verdict::Fail | Verdict::Error) => true,
        (Verbosity::Quiet, _) => false,
        // There are few loops, and their plots are worth a look even when they pass.
        (Verbosity::Normal, Verdict::Pass) => check.kind.has_servers(),
        (Verbosity::Normal, Verdict::Skipped) => !check.is_ignored(),
        (Verbosity::Normal, Verdict::Inconclusive) => true,
    }
}

/// Returns the line with the verdict, followed by a loop's plots and by notes.
fn verdict_lines(check: &Check, verbosity: Verbosity) -> Vec<String> {
    let (style, verb) = match check.verdict {
        Verdict::Pass => (GOOD, "Passed"),
        Verdict::Skipped => (DOUBT, "Skipped"),
        Verdict::Inconclusive => (DOUBT, "Inconclusive"),
        Verdict::Fail => (BAD, "Failed"),
        Verdict::Error => (BAD, "Error"),
    };
    let has_plots = check.kind.has_servers() && verbosity != Verbosity::Quiet;
    let reason = check.reason.lines().next().unwrap_or_default();
    let mut subject = format!("{}: {reason}", check.name);
    if (has_plots || verbosity == Verbosity::Verbose)
        && let Some(done) = check.iterations
    {
        subject += &format!(" ({}, {:.2}s)", iterations(done), check.seconds);
    }
    let mut lines = vec![status(style, verb, &subject)];
    if has_plots {
        lines.extend(plot::processes(check).iter().map(|plot| status(STRONG, "", plot)));
    }
    if verbosity == Verbosity::Verbose && check.kind == Kind::Test {
        lines.extend(
            check.processes.iter().filter_map(figures).map(|text| status(STRONG, "", &text)),
        );
    }
    if check.verdict == Verdict::Pass || (has_plots && check.verdict == Verdict::Inconclusive) {
        lines.extend(check.notes.iter().map(|note| status(STRONG, "", &format!("note: {note}"))));
    }
    lines
}

/// Returns a process's five figures, if they were taken, under the names of their budgets.
fn figures(process: &Process) -> Option<String> {
    let values = [
        process.live?.bytes as f64,
        process.peak? as f64,
        process.allocated? as f64,
        process.allocations? as f64,
        process.growth.unwrap_or_default().bytes,
    ];
    let figures = Figure::ALL.into_iter().zip(values);
    Some(
        Vec::from_iter(figures.map(|(figure, value)| format!("{figure} {}", figure.show(value))))
            .join(", "),
    )
}

fn baseline_line(baseline: &BaselineReport) -> Option<String> {
    match baseline.state {
        BaselineState::Written => Some(status(GOOD, "Written", &baseline.file)),
        BaselineState::Loose => {
            let advice = format!("{} can be tightened: {}", baseline.file, baseline.accept);
            Some(status(STRONG, "Baseline", &advice))
        }
        BaselineState::Matches | BaselineState::Exceeded | BaselineState::Missing => None,
    }
}

/// Returns what the terminal shows after the last check: the paragraphs, and then the summary.
pub fn conclusion(
    checks: &[Check],
    root: &Path,
    elapsed: Duration,
    ending: Status,
    verbosity: Verbosity,
) -> Vec<String> {
    let is_clean = ending == Status::Clean;
    let mut parts = Vec::new();
    if verbosity != Verbosity::Quiet || !is_clean {
        let details = Details { root, verbose: verbosity == Verbosity::Verbose };
        let mut paragraphs = diagnostics::paragraphs(checks, details);
        paragraphs.extend(paragraph::texts(Vec::from_iter(base::table(checks, details))));
        if !paragraphs.is_empty() {
            parts.push(format!("\n{}", paragraphs.join("\n")));
        }
    }
    let noted = Vec::from_iter(checks.iter().filter(|check| is_passed_test_with_notes(check)));
    if let [first, others @ ..] = &noted[..]
        && verbosity == Verbosity::Normal
    {
        let mut subject = format!("`{}`", first.name);
        if !others.is_empty() {
            subject += &format!(" and {}", count(others.len(), "more check"));
        }
        subject += " passed with something left unjudged, which -v shows";
        parts.push(status(STRONG, "Note", &subject));
    }
    let outcome = match checks {
        [run] if run.kind == Kind::Run && is_clean => run.reason.clone(),
        _ => Summary::of(checks).to_string(),
    };
    let style = if is_clean { GOOD } else { BAD };
    parts.push(status(style, "Summary", &format!("{outcome} in {:.2}s", elapsed.as_secs_f64())));
    parts
}

fn is_passed_test_with_notes(check: &Check) -> bool {
    check.kind == Kind::Test && check.verdict == Verdict::Pass && !check.notes.is_empty()
}
