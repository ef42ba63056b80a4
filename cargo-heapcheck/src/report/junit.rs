//! Writes JUnit XML, which most CI systems can show.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::details::Details;
use super::diagnostics;
use super::json::Report;
use super::schema::Check;
use super::style::inert;
use crate::model::verdict::{Kind, Verdict};

/// Returns a case for each check, in a suite for each test binary, for loops and for runs.
pub fn of(report: &Report, details: Details) -> quick_junit::Report {
    let mut suites: BTreeMap<String, TestSuite> = BTreeMap::new();
    for check in &report.checks {
        let (suite, name) = match check.kind {
            Kind::Test => check.name.split_once(' ').unwrap_or((&check.name, &check.name)),
            Kind::Loop => ("loop", check.name.as_str()),
            Kind::Watch => ("watch", check.name.as_str()),
            Kind::Run => ("run", check.name.as_str()),
        };
        let mut case = TestCase::new(xml_text(name), status(check, details));
        case.set_classname(xml_text(suite)).set_time(seconds(check.seconds));
        // JUnit has no status for a warning, and shows a passing case's output.
        if check.verdict == Verdict::Pass && check.has_warning() {
            case.set_system_out(description(check, details));
        }
        suites
            .entry(xml_text(suite))
            .or_insert_with_key(|name| TestSuite::new(name.as_str()))
            .add_test_case(case);
    }
    let mut junit = quick_junit::Report::new("heapcheck");
    junit.set_time(seconds(report.seconds)).add_test_suites(suites.into_values());
    junit
}

/// Returns a check's status. An inconclusive check is skipped, because JUnit has no word for it and
/// it must not look like a pass.
fn status(check: &Check, details: Details) -> TestCaseStatus {
    let (mut status, message) = match check.verdict {
        Verdict::Pass => return TestCaseStatus::success(),
        Verdict::Fail => {
            (TestCaseStatus::non_success(NonSuccessKind::Failure), check.reason.clone())
        }
        Verdict::Error => {
            (TestCaseStatus::non_success(NonSuccessKind::Error), check.reason.clone())
        }
        Verdict::Skipped => (TestCaseStatus::skipped(), check.reason.clone()),
        Verdict::Inconclusive => {
            (TestCaseStatus::skipped(), format!("inconclusive: {}", check.reason))
        }
    };
    status.set_message(xml_text(&message));
    let description = description(check, details);
    if !description.is_empty() {
        status.set_description(description);
    }
    status
}

fn description(check: &Check, details: Details) -> String {
    let text = diagnostics::plain_paragraphs(std::slice::from_ref(check), details).join("\n");
    Vec::from_iter(text.lines().map(xml_text)).join("\n")
}

/// Replaces the characters that XML cannot hold, even as references.
fn xml_text(text: &str) -> String {
    inert(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
