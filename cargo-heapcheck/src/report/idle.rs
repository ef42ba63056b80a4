//! The paragraphs for processes that are not idle.

use super::details::Details;
use super::frames;
use super::paragraph::Paragraph;
use super::style::{BAD, inert};
use crate::model::idle::{Diagnosis, Syscall};
use crate::model::units::grouped;
use crate::report::schema::{Check, Finding, FindingKind};

pub fn paragraphs(details: Details, check: &Check) -> impl Iterator<Item = String> {
    let findings = check.findings.iter().filter(|it| it.kind == FindingKind::Idle);
    findings.map(move |finding| paragraph(details, check, finding))
}

fn paragraph(details: Details, check: &Check, finding: &Finding) -> String {
    let mut paragraph = Paragraph::new(BAD, "error", &finding.message);
    let idle = check.idle.iter().find(|it| finding.message.starts_with(&it.heading()));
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
