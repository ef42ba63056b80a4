//! The terminal's text for each verdict, and for the end of a command.

use std::path::Path;
use std::time::Duration;

use super::details::Details;
use super::plot;
use super::schema::Check;
use super::style::{BAD, DOUBT, GOOD, STRONG, status};
use super::summary::Summary;
use crate::model::baseline::BaselineState;
use crate::model::status::Status;
use crate::model::units::{count, iterations};
use crate::model::verdict::{Kind, Verdict};

/// How much the terminal shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

pub fn lines(check: &Check, verbosity: Verbosity) -> Vec<String> {
    let (quiet, verbose) = (verbosity == Verbosity::Quiet, verbosity == Verbosity::Verbose);
    let mut out = Vec::new();
    // There are few loops, and their plots are worth a look even when they pass.
    let is_loop = check.kind == Kind::Loop && !quiet;
    let (style, verb, is_shown) = match check.verdict {
        Verdict::Pass => (GOOD, "Passed", verbose || is_loop),
        Verdict::Skipped => (DOUBT, "Skipped", verbose || (!quiet && !check.is_ignored())),
        Verdict::Inconclusive => (DOUBT, "Inconclusive", !quiet),
        Verdict::Fail => (BAD, "Failed", true),
        Verdict::Error => (BAD, "Error", true),
    };
    if is_shown {
        let effort = check
            .iterations
            .filter(|_| verbose || is_loop)
            .map(|done| format!(" ({}, {:.2}s)", iterations(done), check.seconds));
        let reason = check.reason.lines().next().unwrap_or_default();
        let mut lines = vec![status(
            style,
            verb,
            &format!("{}: {reason}{}", check.name, effort.unwrap_or_default()),
        )];
        lines.extend(
            plot::processes(check)
                .into_iter()
                .filter(|_| is_loop)
                .map(|it| status(STRONG, "", &it)),
        );
        lines.extend(
            check
                .notes
                .iter()
                .filter(|_| {
                    check.verdict == Verdict::Pass
                        || (is_loop && check.verdict == Verdict::Inconclusive)
                })
                .map(|note| status(STRONG, "", &format!("note: {note}"))),
        );
        out.push(lines.join("\n"));
    }
    match &check.baseline {
        Some(baseline) if baseline.state == BaselineState::Written && !quiet => {
            out.push(status(GOOD, "Written", &baseline.file))
        }
        Some(baseline) if baseline.state == BaselineState::Loose && !quiet => {
            let advice = format!("{} can be tightened: {}", baseline.file, baseline.accept);
            out.push(status(STRONG, "Baseline", &advice));
        }
        _ => {}
    }
    out
}

pub fn conclusion(
    checks: &[Check],
    root: &Path,
    elapsed: Duration,
    ending: Status,
    verbosity: Verbosity,
) -> Vec<String> {
    let (quiet, verbose) = (verbosity == Verbosity::Quiet, verbosity == Verbosity::Verbose);
    let mut out = Vec::new();
    let is_clean = ending == Status::Clean;
    let paragraphs =
        if quiet && is_clean { Vec::new() } else { Details { root, verbose }.paragraphs(checks) };
    if !paragraphs.is_empty() {
        out.push(format!("\n{}", paragraphs.join("\n")));
    }
    let noted = checks
        .iter()
        .filter(|check| {
            check.kind == Kind::Test && check.verdict == Verdict::Pass && !check.notes.is_empty()
        })
        .count();
    if noted > 0 && !verbose && !quiet {
        out.push(status(
            STRONG,
            "Note",
            &format!(
                "{} passed with something left unjudged, which -v shows",
                count(noted, "check")
            ),
        ));
    }
    let outcome = match checks {
        [run] if run.kind == Kind::Run && is_clean => run.reason.clone(),
        _ => Summary::of(checks).to_string(),
    };
    out.push(status(
        if is_clean { GOOD } else { BAD },
        "Summary",
        &format!("{outcome} in {:.2}s", elapsed.as_secs_f64()),
    ));
    out
}
