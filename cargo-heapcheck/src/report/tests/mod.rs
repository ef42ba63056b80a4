//! Pins each output format for `sample.json`, a report with every verdict and kind of finding.
//!
//! The snapshots have explicit names, because insta numbers unnamed ones anew when a test is
//! repeated in one process.

use std::path::Path;
use std::time::Duration;

use anstyle::AnsiColor;

use super::details::Details;
use super::json::Report;
use super::schema::Check;
use super::style::{BAD, DOUBT, FAINT, GOOD, MARGIN, STRONG};
use super::summary::Summary;
use super::verdicts::{self, Verbosity};
use super::{diagnostics, github, junit, markdown, plot};
use crate::model::status::Status;

/// The folder of `server.c`, the one source file of the sample that exists.
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/report/tests");

/// Returns a report in all its forms, one after the other.
pub fn render(report: &Report) -> String {
    let details = |verbose| Details { root: Path::new(""), verbose };
    let mut forms = diagnostics::plain_paragraphs(&report.checks, details(true));
    forms.extend(report.checks.iter().flat_map(plot::processes));
    forms.push(markdown::of(report, details(false), markdown::LONGEST));
    forms.push(junit::of(report, details(false)).to_string().unwrap());
    forms.push(serde_json::to_string(report).unwrap());
    forms.join("\n")
}

fn sample() -> Report {
    let mut report: Report = serde_json::from_str(include_str!("sample.json")).unwrap();
    report.summary = Summary::of(&report.checks);
    report
}

fn default_details() -> Details<'static> {
    Details { root: Path::new(ROOT), verbose: false }
}

fn conclusion(checks: &[Check], ending: Status, verbosity: Verbosity) -> String {
    let elapsed = Duration::from_millis(1500);
    verdicts::conclusion(checks, Path::new(ROOT), elapsed, ending, verbosity).join("\n")
}

/// Writes each style as a tag, such as `«bad»error«»`.
fn tagged(text: &str) -> String {
    let styles = [
        (GOOD, "«good»"),
        (BAD, "«bad»"),
        (DOUBT, "«doubt»"),
        (MARGIN, "«margin»"),
        (STRONG, "«strong»"),
        (FAINT, "«faint»"),
        (AnsiColor::Red.on_default(), "«red»"),
        (AnsiColor::Green.on_default(), "«green»"),
    ];
    let mut text = text.replace(&anstyle::Reset.to_string(), "«»");
    for (style, tag) in styles {
        text = text.replace(&style.to_string(), tag);
    }
    text
}

fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

#[test]
fn the_terminal_ends_with_the_worst_paragraphs_and_a_summary() {
    let text = conclusion(&sample().checks, Status::Failed, Verbosity::Normal);
    insta::assert_snapshot!("paragraphs", tagged(&text));
}

#[test]
fn verbose_paragraphs_leave_nothing_out() {
    let text = conclusion(&sample().checks, Status::Failed, Verbosity::Verbose);
    insta::assert_snapshot!("verbose_paragraphs", plain(&text));
}

#[test]
fn the_verbosity_decides_which_verdicts_get_a_line() {
    let report = sample();
    let mut lines = Vec::new();
    for verbosity in [Verbosity::Quiet, Verbosity::Normal, Verbosity::Verbose] {
        lines.push(format!("# {verbosity:?}"));
        lines.extend(report.checks.iter().flat_map(|check| verdicts::lines(check, verbosity)));
    }
    insta::assert_snapshot!("verdicts", tagged(&lines.join("\n")));
}

#[test]
fn a_quiet_command_that_passes_shows_only_its_summary() {
    let summary_of = |name: &str| {
        let mut checks = sample().checks;
        checks.retain(|check| check.name == name);
        plain(&conclusion(&checks, Status::Clean, Verbosity::Quiet))
    };
    assert_eq!(summary_of("app noted"), "     Summary 1 passed in 1.50s");
    assert_eq!(summary_of("tool --fast"), "     Summary 256 B live at exit in 1.50s");
}

#[test]
fn the_summary_counts_every_verdict() {
    let summary = sample().summary;
    let json = serde_json::to_string_pretty(&summary).unwrap();
    insta::assert_snapshot!("summary", format!("{summary}\n{json}"));
}

#[test]
fn markdown_lists_the_checks_and_then_the_worst_paragraphs() {
    let text = markdown::of(&sample(), default_details(), markdown::LONGEST);
    insta::assert_snapshot!("markdown", text);
}

#[test]
fn junit_has_a_case_for_each_check() {
    let xml = junit::of(&sample(), default_details()).to_string().unwrap();
    insta::assert_snapshot!("junit", xml);
}

#[test]
fn github_gets_no_more_annotations_than_it_shows() {
    let root = Path::new(ROOT);
    insta::assert_snapshot!("github", github::commands(&sample().checks, root, root));
}

#[test]
fn github_gets_an_annotation_for_each_kind_of_finding() {
    let root = Path::new(ROOT);
    let mut text = String::new();
    for check in sample().checks {
        text += &github::commands(&[check], root, root);
    }
    insta::assert_snapshot!("github_by_check", text);
}
