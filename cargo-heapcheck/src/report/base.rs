//! Says how the checks compare with their base: what has become worse, and what has only changed.

use std::collections::{BTreeMap, BTreeSet};

use super::details::Details;
use super::frames::{self, site_line};
use super::paragraph::{Paragraph, note};
use super::schema::{Check, Finding};
use super::style::{BAD, DOUBT, STRONG, inert};
use crate::model::base::{self, OLD_LEAK};
use crate::model::finding::FindingKind;
use crate::model::names;
use crate::model::process_report::Site;
use crate::model::stack::Frame;
use crate::model::units::{Figure, count, size};

const MOST_PARAGRAPHS: usize = 5;
const MOST_ROWS: usize = 20;
const WIDEST_TYPE: usize = 60;

pub const COLUMNS: [&str; 5] = ["Change", "Figure", "Function", "Type", "Checks"];

/// Returns the start of the hash of the checks' base, if they have one.
pub fn commit(checks: &[Check]) -> Option<&str> {
    checks.iter().find_map(|check| Some(base::short(&check.base.as_ref()?.commit)))
}

/// Returns what has risen and fallen in all checks together, heaviest first, in [`COLUMNS`].
pub fn rows(checks: &[Check], details: Details) -> Vec<[String; 5]> {
    let mut sums: BTreeMap<(&str, &str, Figure), (f64, usize)> = BTreeMap::new();
    for change in checks.iter().flat_map(|check| &check.base).flat_map(|base| &base.changes) {
        let (sum, checks) =
            sums.entry((&change.function, &change.type_name, change.figure)).or_default();
        (*sum, *checks) = (*sum + change.now - change.was, *checks + 1);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|(_, (a, _)), (_, (b, _))| b.abs().total_cmp(&a.abs()));
    let hidden = sums.split_off(sums.len().min(details.limit(MOST_ROWS)));
    let row =
        |((function, type_name, figure), (sum, checks)): ((&str, &str, Figure), (f64, usize))| {
            let change = format!("{}{}", if sum < 0.0 { '-' } else { '+' }, figure.show(sum.abs()));
            [
                change,
                figure.to_string(),
                function.to_owned(),
                names::within(type_name, WIDEST_TYPE),
                checks.to_string(),
            ]
        };
    let mut rows = Vec::from_iter(sums.into_iter().map(row));
    if !hidden.is_empty() {
        let rest = format!("and {} with less", count(hidden.len(), "more line"));
        rows.push([String::new(), String::new(), rest, String::new(), String::new()]);
    }
    rows
}

/// Returns those rows as a paragraph.
pub fn table(checks: &[Check], details: Details) -> Option<Paragraph> {
    let (commit, mut rows) = (commit(checks)?, rows(checks, details));
    if rows.is_empty() {
        let compared = checks.iter().flat_map(|check| &check.base).filter(|base| base.is_compared);
        return Some(note(&match compared.count() {
            0 => format!("no check could be compared with {commit}"),
            some => format!("no figure of {} has changed since {commit}", count(some, "check")),
        }));
    }
    rows.insert(0, COLUMNS.map(str::to_owned));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [a, b, c, d] = [0, 1, 2, 3].map(width);
    let mut paragraph = Paragraph::new(STRONG, "note", &format!("what has changed since {commit}"));
    for [change, figure, function, type_name, checks] in &rows {
        let text = format!(" {change:>a$}  {figure:b$}  {function:c$}  {type_name:d$}  {checks}");
        paragraph.gutter("", " |", inert(&text).trim_end());
    }
    Some(paragraph)
}

/// Returns a paragraph with the checks that have passed without a comparison which they should have had.
pub fn unmeasured(checks: &[Check]) -> Option<Paragraph> {
    let is_unmeasured = |check: &&Check| check.base.as_ref().is_some_and(|base| base.is_unmeasured);
    let unmeasured = Vec::from_iter(checks.iter().filter(is_unmeasured));
    unmeasured.first()?;
    let headline = format!(
        "{} could not be measured at the base, so a rise there would go unseen",
        count(unmeasured.len(), "check")
    );
    let mut paragraph = Paragraph::new(DOUBT, "warning", &headline);
    paragraph.checks(&unmeasured);
    paragraph.advise("help", "that is expected if this branch repairs a test; otherwise see whether it reads a file that is not committed, since the base's copy has no ignored folders");
    Some(paragraph)
}

pub fn is_old_leak(site: &Site) -> bool {
    site.growth.is_some() && site.allowed.as_deref() == Some(OLD_LEAK)
}

/// Returns the checks with a leak that the base has too, and with none that is new or faster.
pub fn with_old_leaks(checks: &[Check]) -> Vec<&Check> {
    let has_old_leak = |check: &&Check| {
        let resources = check.processes.iter().flat_map(|process| &process.resources);
        check.sites().any(is_old_leak)
            || resources
                .flat_map(|kind| &kind.sites)
                .any(|site| site.allowed.as_deref() == Some(OLD_LEAK))
    };
    let has_faster_leak = |check: &Check| {
        let is_resource = |name: &String| {
            let mut kinds = check.processes.iter().flat_map(|process| &process.resources);
            kinds.any(|kind| kind.name == *name)
        };
        let mut changes = check.base.iter().flat_map(|base| &base.changes);
        changes.any(|change| {
            (change.figure == Figure::Growth || is_resource(&change.type_name))
                && change.now > change.was
        })
    };
    checks.iter().filter(has_old_leak).filter(|check| !has_faster_leak(check)).collect()
}

/// Returns a paragraph with the leaks that fail nothing because the base has them too.
pub fn old_leaks(checks: &[Check], details: Details) -> Option<Paragraph> {
    let leaking = with_old_leaks(checks);
    leaking.first()?;
    let rate = |site: &Site| site.growth.unwrap_or_default().bytes;
    let mut sites = Vec::from_iter(
        leaking.iter().flat_map(|check| check.sites()).filter(|site| is_old_leak(site)),
    );
    sites.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let mut lines: Vec<String> = Vec::new();
    for site in sites {
        let line =
            site_line(&format!("{} per iteration", size(rate(site))), site, details.extent());
        if !lines.contains(&line) && lines.len() < details.limit(MOST_ROWS) {
            lines.push(line);
        }
    }
    let mut paragraph = note(
        "the base has these leaks too, so they fail nothing; without --base each is shown in full",
    );
    paragraph.field("leaks", lines);
    paragraph.checks(&leaking);
    Some(paragraph)
}

/// Returns a paragraph with the warnings that the base has too, one for each kind and line.
pub fn old_warnings(checks: &[Check], details: Details) -> Option<Paragraph> {
    let mut by_line = BTreeMap::new();
    for check in checks {
        for finding in check.findings.iter().filter(|finding| finding.is_old_warning()) {
            let lead = check.first_site_of(finding).and_then(|site| site.stack.lead());
            let key = (lead.map(Frame::location), finding.kind as u8);
            by_line.entry(key).or_insert(&finding.message);
        }
    }
    by_line.first_key_value()?;
    let mut paragraph = note(
        "the base has these warnings too, so they fail nothing; without --base each is shown in full",
    );
    paragraph.text_field("warnings", by_line.into_values().take(details.limit(MOST_ROWS)));
    let has_old_warning = |check: &&Check| check.findings.iter().any(Finding::is_old_warning);
    paragraph.checks(&Vec::from_iter(checks.iter().filter(has_old_warning)));
    Some(paragraph)
}

/// Returns a paragraph for each line that has risen, with all checks in which it has.
pub fn regressions(checks: &[Check], details: Details) -> Vec<Paragraph> {
    let excess = |finding: &Finding| {
        finding.breach.as_ref().map_or(0.0, |breach| breach.measured - breach.limit)
    };
    let mut all = Vec::new();
    for check in checks {
        // A new leak has its own paragraph.
        let has_leaked =
            check.has_finding(FindingKind::Growth) || check.has_finding(FindingKind::Resource);
        let findings = check
            .findings
            .iter()
            .filter(|finding| finding.kind == FindingKind::Regression && !has_leaked);
        all.extend(findings.map(|finding| (check, finding)));
    }
    all.sort_by(|(_, a), (_, b)| excess(b).total_cmp(&excess(a)));
    let key = |(check, finding): (&Check, &Finding)| {
        let site = check.first_site_of(finding);
        let line = site.and_then(|site| site.stack.lead()).map(Frame::location);
        // One call can make several types, such as a `Vec` and its strings.
        let type_name = site.filter(|_| line.is_none()).map(|site| site.type_name.clone());
        (finding.breach.is_some(), line, type_name)
    };
    let mut lines: Vec<Vec<(&Check, &Finding)>> = Vec::new();
    for found in all {
        match lines.iter_mut().find(|line| key(line[0]) == key(found)) {
            Some(line) => line.push(found),
            None => lines.push(vec![found]),
        }
    }
    let hidden = lines.split_off(lines.len().min(details.limit(MOST_PARAGRAPHS)));
    let more = (!hidden.is_empty())
        .then(|| note(&format!("-v shows {} with less", count(hidden.len(), "more regression"))));
    lines.iter().map(|line| regression(line, details)).chain(more).collect()
}

fn regression(line: &[(&Check, &Finding)], details: Details) -> Paragraph {
    let (check, finding) = line[0];
    let headline = if finding.breach.is_some() {
        finding.message.clone()
    } else {
        format!("`{}` {}", check.name, finding.message)
    };
    let mut paragraph = Paragraph::new(BAD, "error", &headline);
    if let Some(site) = check.first_site_of(finding) {
        paragraph.frame(BAD, site.stack.lead(), details.root);
        let mut types = BTreeSet::from([&site.type_name]);
        let of_other_types = line.iter().filter(|(check, finding)| {
            check.first_site_of(finding).is_some_and(|site| types.insert(&site.type_name))
        });
        paragraph.text_field("also", of_other_types.map(|(_, finding)| &finding.message));
        paragraph.field(
            "stack",
            frames::stack_lines(&site.stack, details.extent(), frames::MOST_FRAMES),
        );
    }
    let mut seen = BTreeSet::new();
    let checks = line.iter().map(|&(check, _)| check).filter(|check| seen.insert(&check.name));
    paragraph.closing(&Vec::from_iter(checks));
    paragraph.advise("help", "if the change is meant, merge it: the next comparison starts from there; `tolerance` in heapcheck.toml sets how far a figure may rise");
    paragraph
}
