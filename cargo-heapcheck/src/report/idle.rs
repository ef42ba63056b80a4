//! Writes the paragraphs for processes that are not idle.

use super::details::Details;
use super::frames;
use super::paragraph::Paragraph;
use super::schema::Check;
use super::style::{BAD, inert};
use crate::model::finding::FindingKind;
use crate::model::idle::{Diagnosis, Syscall};
use crate::model::units::grouped;

/// Returns a paragraph for each of the check's processes that is over an idle budget.
pub fn paragraphs(check: &Check, details: Details) -> Vec<Paragraph> {
    let findings = check.findings.iter().filter(|finding| finding.kind == FindingKind::Idle);
    let mut paragraphs = Vec::new();
    for (position, finding) in findings.enumerate() {
        let diagnosis = match finding.idle {
            Some(index) => check.idle.get(index).and_then(|idle| idle.diagnosis.as_ref()),
            // A report of an earlier release has its diagnoses in the order of the findings.
            None => check.idle.iter().filter_map(|idle| idle.diagnosis.as_ref()).nth(position),
        };
        let mut paragraph = Paragraph::new(BAD, "error", &finding.message);
        if let Some(diagnosis) = diagnosis {
            add_diagnosis(&mut paragraph, diagnosis, details);
        }
        paragraph.closing(&[check]);
        paragraphs.push(paragraph);
    }
    paragraphs
}

fn add_diagnosis(paragraph: &mut Paragraph, diagnosis: &Diagnosis, details: Details) {
    let Diagnosis { samples, hottest, syscalls, calling } = diagnosis;
    let extent = details.extent();
    let busiest = hottest.first().or(calling.first());
    paragraph.frame(BAD, busiest.and_then(|counted| counted.stack.lead()), details.root);
    let stacks =
        hottest.iter().flat_map(|stack| frames::counted(stack, *samples, "sample", extent));
    paragraph.field("hottest", stacks);
    paragraph.field("calls", syscalls.iter().map(syscall_line));
    if let Some(caller) = calling.first() {
        let lines = frames::stack_lines(&caller.stack, extent, frames::MOST_PROBED_FRAMES);
        paragraph.field("most from", lines);
    }
}

fn syscall_line(syscall: &Syscall) -> String {
    let mut line = format!("{} × {}", grouped(syscall.calls as i64), syscall.name);
    if let Some(path) = &syscall.path {
        line += &format!(" on {path}");
    }
    if let Some(errno) = &syscall.errno {
        line += &format!(", failing with {errno}");
    }
    inert(&line)
}
