//! The paragraphs for processes that are not idle.

use super::details::Details;
use super::frames;
use super::paragraph::Paragraph;
use super::schema::{Check, Finding};
use super::style::{BAD, inert};
use crate::model::finding::FindingKind;
use crate::model::idle::{Diagnosis, Idle, Syscall};
use crate::model::units::grouped;

pub fn paragraphs(details: Details, check: &Check) -> impl Iterator<Item = String> {
    let findings = check.findings.iter().filter(|finding| finding.kind == FindingKind::Idle);
    findings.enumerate().map(move |(position, finding)| {
        // A report of an earlier release has no index, but has its diagnoses in the findings' order.
        let mut diagnosed = check.idle.iter().filter(|idle| idle.diagnosis.is_some());
        let idle =
            finding.idle.map_or_else(|| diagnosed.nth(position), |index| check.idle.get(index));
        paragraph(details, check, finding, idle)
    })
}

fn paragraph(details: Details, check: &Check, finding: &Finding, idle: Option<&Idle>) -> String {
    let mut paragraph = Paragraph::new(BAD, "error", &finding.message);
    if let Some(Diagnosis { samples, hottest, syscalls, calling }) =
        idle.and_then(|it| it.diagnosis.as_ref())
    {
        let first = hottest.iter().chain(calling).next();
        paragraph.frame(BAD, first.and_then(|it| it.stack.lead()), details.root);
        paragraph.field(
            "hottest",
            hottest.iter().flat_map(|it| frames::counted(it, *samples, "sample", details.verbose)),
        );
        paragraph.field("calls", syscalls.iter().map(call));
        let stack = calling
            .first()
            .map(|it| frames::stack_lines(&it.stack, details.verbose, frames::MOST_PROBED));
        paragraph.field("most from", stack.unwrap_or_default());
    }
    paragraph.closing(&[check]);
    paragraph.text
}

fn call(Syscall { name, calls, errno, path }: &Syscall) -> String {
    let path = path.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
    let errno = errno.as_ref().map(|it| format!(", failing with {it}")).unwrap_or_default();
    inert(&format!("{} × {name}{path}{errno}", grouped(*calls as i64)))
}
