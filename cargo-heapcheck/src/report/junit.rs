//! JUnit XML, which most CI systems can show.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::details::Details;
use super::json::Report;
use super::schema::Check;
use super::style::inert;
use crate::model::verdict::{Kind, Verdict};

pub fn of(report: &Report, details: Details) -> quick_junit::Report {
    let mut suites: BTreeMap<String, TestSuite> = BTreeMap::new();
    for check in &report.checks {
        let (suite, name) = match check.kind {
            Kind::Test => check.name.split_once(' ').unwrap_or((&check.name, &check.name)),
            Kind::Loop => ("loop", check.name.as_str()),
            Kind::Run => ("run", check.name.as_str()),
        };
        let mut case = TestCase::new(text(name), status(check, details));
        case.set_classname(text(suite)).set_time(seconds(check.seconds));
        suites
            .entry(text(suite))
            .or_insert_with_key(|name| TestSuite::new(name.as_str()))
            .add_test_case(case);
    }
    let mut junit = quick_junit::Report::new("heapcheck");
    junit.set_time(seconds(report.seconds)).add_test_suites(suites.into_values());
    junit
}

/// JUnit has no word for an inconclusive check, and it must not look like a pass.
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
    let description = details.plain_paragraphs(std::slice::from_ref(check)).join("\n");
    status.set_message(text(&message));
    if !description.is_empty() {
        status.set_description(Vec::from_iter(description.lines().map(text)).join("\n"));
    }
    status
}

/// XML cannot hold these even as references.
fn text(text: &str) -> String {
    inert(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
