//! Writes the paragraphs for what is probably a leak, and cannot be proved to be one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::details::Details;
use super::leaks::SiteGroup;
use super::paragraph::{Paragraph, note};
use super::schema::{Check, Finding};
use super::style::{Severity, paint};
use super::{allow, growth, plot};
use crate::model::finding::FindingKind;
use crate::model::units::{count, size};

const MOST_WARNINGS: usize = 5;

/// One warning about a line, as the check with the most bytes has it.
pub struct Warning<'a> {
    pub finding: &'a Finding,
    pub group: SiteGroup<'a>,
    /// That check, and then the others that have the warning.
    pub checks: Vec<&'a Check>,
}

/// Returns the warnings of this severity, heaviest first. They are errors where they are denied.
pub fn all(checks: &[Check], severity: Severity) -> Vec<Warning<'_>> {
    let is_wanted = |finding: &&Finding| {
        finding.kind.is_warning()
            && finding.is_denied == (severity == Severity::Error)
            && !finding.is_old_warning()
    };
    let mut each = Vec::new();
    for check in checks {
        for finding in check.findings.iter().filter(is_wanted) {
            let group =
                SiteGroup::of_one_leak(check.sites_of(finding).map(|(site, _)| site).collect());
            each.extend(group.map(|group| Warning { finding, group, checks: vec![check] }));
        }
    }
    each.sort_by_key(|warning| Reverse(warning.group.live()));
    let mut warnings: Vec<Warning> = Vec::new();
    // A line can build up both memory and descriptors, which have no bytes.
    let key = |Warning { finding, group, .. }: &Warning| {
        (finding.kind, group.lead.map(|lead| lead.location()), group.live().bytes == 0)
    };
    for warning in each {
        match warnings.iter_mut().find(|other| key(other) == key(&warning)) {
            Some(other)
                if other.checks.iter().any(|check| std::ptr::eq(*check, warning.checks[0])) => {}
            Some(other) => other.checks.extend(warning.checks),
            None => warnings.push(warning),
        }
    }
    warnings
}

/// Returns a paragraph for each error, or for the heaviest warnings.
pub fn paragraphs(checks: &[Check], severity: Severity, details: Details) -> Vec<Paragraph> {
    // The heaviest of each kind come first, since a task weighs little beside what it may keep.
    let mut counts: BTreeMap<u8, usize> = BTreeMap::new();
    let mut warnings = all(checks, severity);
    warnings.sort_by_cached_key(|warning| {
        *counts.entry(warning.finding.kind as u8).and_modify(|count| *count += 1).or_default()
    });
    let most = if severity == Severity::Error { usize::MAX } else { details.limit(MOST_WARNINGS) };
    let (shown, hidden) = warnings.split_at(warnings.len().min(most));
    let mut paragraphs =
        Vec::from_iter(shown.iter().map(|warning| paragraph(warning, severity, details)));
    if !hidden.is_empty() {
        paragraphs.push(note(&format!("-v shows {}", count(hidden.len(), "more warning"))));
    }
    paragraphs
}

fn paragraph(warning: &Warning, severity: Severity, details: Details) -> Paragraph {
    let Warning { finding, group, checks } = warning;
    let style = severity.style();
    let mut paragraph = Paragraph::new(style, severity.name(), &finding.message);
    paragraph.frame(style, group.lead, details.root);
    growth::add_process(&mut paragraph, checks[0], group.retainer());
    let (series, live) = (group.series(), group.live());
    let top = if live.bytes == 0 { live.blocks.to_string() } else { size(live.bytes as f64) };
    if live.bytes > 0 {
        growth::add_blocks(&mut paragraph, group, checks[0].period(), details);
    }
    let plot =
        format!("{} to {top}, within one run of the test", paint(style, &plot::bars(&series)));
    paragraph.field("live", series.first().map(|_| plot));
    growth::add_stack(&mut paragraph, group, details);
    if let Some(entries) = allow::for_group(group, checks[0]) {
        paragraph.allow("grow", &entries);
    }
    let (name, help) = match finding.kind {
        FindingKind::Slack => (
            "slack",
            "`shrink_to` gives spare capacity back, or replace a container that has grown past a limit",
        ),
        FindingKind::Task => (
            "task",
            "a task keeps all that it has until it ends, so abort it or close its channel; for proof, put the call in `heapcheck::iterate_async`",
        ),
        _ => (
            "buildup",
            "a program that keeps running would go on growing; for proof, put the body of the test's loop in `heapcheck::iterate`",
        ),
    };
    paragraph.advise("help", help);
    if severity == Severity::Warning {
        paragraph.advise(
            "help",
            &format!("to make this fail, add `deny = [\"{name}\"]` to heapcheck.toml"),
        );
    }
    paragraph.closing(checks);
    paragraph
}
