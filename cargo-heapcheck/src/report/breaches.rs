//! Writes the paragraphs for broken budgets and baselines.

use std::path::Path;

use anstyle::AnsiColor;

use super::details::Details;
use super::frames::site_line;
use super::paragraph::Paragraph;
use super::resident;
use super::schema::{Check, Finding};
use super::style::{BAD, FAINT, paint};
use crate::model::baseline::{BaselineReport, BaselineState};
use crate::model::finding::FindingKind;
use crate::model::units::count;

const MOST_SITES: usize = 5;
const MOST_DIFF_LINES: usize = 40;

/// Returns the paragraphs for missing baselines, exceeded baselines and budgets, in that order.
pub fn paragraphs(checks: &[Check], details: Details) -> Vec<Paragraph> {
    let mut paragraphs = Vec::from_iter(missing(checks));
    for (check, baseline) in baselines_in(checks, BaselineState::Exceeded) {
        paragraphs.push(exceeded(check, baseline, details));
    }
    for check in checks {
        let findings = check.findings.iter().filter(|finding| finding.kind == FindingKind::Budget);
        paragraphs.extend(findings.map(|finding| budget(check, finding, details)));
    }
    paragraphs
}

/// Returns the baselines that are in this state, each with its check.
pub fn baselines_in(checks: &[Check], state: BaselineState) -> Vec<(&Check, &BaselineReport)> {
    let baselines = checks.iter().filter_map(|check| Some((check, check.baseline.as_ref()?)));
    baselines.filter(|(_, baseline)| baseline.state == state).collect()
}

/// Splits `file:line`.
pub fn file_and_line(place: &str) -> Option<(&Path, u32)> {
    let (file, line) = place.rsplit_once(':')?;
    Some((Path::new(file), line.parse().ok()?))
}

fn budget(check: &Check, finding: &Finding, details: Details) -> Paragraph {
    let mut paragraph = Paragraph::new(BAD, "error", &finding.message);
    if let Some(breach) = &finding.breach {
        if let Some((file, line)) = file_and_line(&breach.set_at) {
            // The headline leaves out the place, which is shown below it with its source.
            let headline = finding.headline.as_ref().unwrap_or(&finding.message);
            paragraph = Paragraph::new(BAD, "error", headline);
            paragraph.source(BAD, &breach.set_at, file, line);
        }
        let sites = check.sites_of(finding).take(details.limit(MOST_SITES));
        let lines = sites
            .map(|(site, value)| site_line(&breach.figure.show(value), site, details.extent()));
        paragraph.field("most", lines);
        paragraph.field("parts", resident::of_finding(check, finding).map(resident::parts));
    }
    paragraph.closing(&[check]);
    paragraph
}

/// Returns one paragraph for all baselines that are missing, if any is.
fn missing(checks: &[Check]) -> Option<Paragraph> {
    let missing = baselines_in(checks, BaselineState::Missing);
    let (headline, command) = match missing[..] {
        [] => return None,
        [(_, baseline)] => {
            (format!("the baseline {} is missing", baseline.file), baseline.accept.as_str())
        }
        _ => {
            (format!("{} are missing", count(missing.len(), "baseline")), "cargo heapcheck accept")
        }
    };
    let mut paragraph = Paragraph::new(BAD, "error", &headline);
    paragraph.checks(&Vec::from_iter(missing.iter().map(|&(check, _)| check)));
    let flags = if missing.len() > 1 { " with the same flags" } else { "" };
    paragraph.text_field("help", [&format!("run `{command}`{flags}, and commit what it writes")]);
    Some(paragraph)
}

fn exceeded(check: &Check, baseline: &BaselineReport, details: Details) -> Paragraph {
    let findings: Vec<&Finding> =
        check.findings.iter().filter(|finding| finding.kind == FindingKind::Baseline).collect();
    let headline = match findings[..] {
        [finding] => finding.message.clone(),
        _ => format!("{} are over their baseline", count(findings.len(), "site")),
    };
    let mut paragraph = Paragraph::new(BAD, "error", &headline);
    paragraph.source(BAD, &baseline.file, Path::new(""), 0);
    let most = details.limit(MOST_DIFF_LINES);
    add_diff(&mut paragraph, &baseline.diff, most);
    let risen = findings.iter().flat_map(|finding| risen_sites(check, finding, details));
    paragraph.field("now", risen.take(most / 2));
    paragraph.closing(&[check]);
    let mut accept = baseline.accept.clone();
    if baseline.pending.is_some() {
        accept += "\nor review the pending file with `cargo insta review`";
    }
    paragraph.text_field("accept", [&accept]);
    paragraph
}

fn add_diff(paragraph: &mut Paragraph, diff: &[String], most: usize) {
    for line in diff.iter().take(most) {
        let colour = if line.starts_with('-') { AnsiColor::Red } else { AnsiColor::Green };
        paragraph.gutter("", " |", &format!(" {}", paint(colour.on_default(), line)));
    }
    if diff.len() > most {
        let hidden = count(diff.len() - most, "line");
        paragraph.gutter("", " |", &paint(FAINT, &format!(" ({hidden} more with -v)")));
    }
}

fn risen_sites(check: &Check, finding: &Finding, details: Details) -> Vec<String> {
    let Some(breach) = &finding.breach else { return Vec::new() };
    let sites = check.sites_of(finding);
    sites
        .map(|(site, value)| site_line(&breach.figure.show(value), site, details.extent()))
        .collect()
}
