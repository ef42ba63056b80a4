//! Chooses the paragraphs that follow the verdicts, and puts them in order.

use super::details::Details;
use super::paragraph::{self, Paragraph, note};
use super::schema::Check;
use super::style::{FAINT, STRONG, Severity, inert, paint};
use super::{allow, base, breaches, growth, idle, leaks, live, resident, resources, warnings};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::units::count;
use crate::model::verdict::{Cause, Kind, Verdict};

const MOST_OUTPUT_LINES: usize = 30;
const MOST_ENTRIES: usize = 8;

/// Returns the paragraphs for all checks. The worst come last, where a terminal shows them first.
pub fn paragraphs(checks: &[Check], details: Details) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for run in checks.iter().filter(|check| check.kind == Kind::Run) {
        paragraphs.extend(live::paragraphs(run, details));
        if run.verdict == Verdict::Pass {
            paragraphs.extend(run.notes.iter().map(|text| note(text)));
        }
    }
    paragraphs.extend(base::old_leaks(checks, details));
    paragraphs.extend(base::old_warnings(checks, details));
    paragraphs.extend(base::unmeasured(checks));
    paragraphs.extend(doubts(checks, details));
    paragraphs.extend(errors(checks, details));
    paragraphs.extend(allow_whole_tests(checks));
    paragraph::texts(paragraphs)
}

/// Returns the same paragraphs without colours.
pub fn plain_paragraphs(checks: &[Check], details: Details) -> Vec<String> {
    let plain = |text: &String| anstream::adapter::strip_str(text).to_string();
    paragraphs(checks, details).iter().map(plain).collect()
}

fn doubts(checks: &[Check], details: Details) -> Vec<Paragraph> {
    let severity = Severity::Warning;
    let mut paragraphs = Vec::new();
    for check in checks {
        if details.verbose && check.verdict == Verdict::Inconclusive && !shows_growth(check) {
            paragraphs.push(reason_and_output(&[check], severity, details));
        }
    }
    let doubtful = checks.iter().filter(|check| {
        let is_shown =
            check.cause.is_some_and(|cause| details.verbose || cause == Cause::StillGrowing);
        is_shown && !leaks::has_failed_for_growth(check)
    });
    paragraphs.extend(growth::paragraphs(&leaks::growing(doubtful), severity, details));
    paragraphs.extend(growth::paragraphs(&leaks::lost(checks, severity), severity, details));
    paragraphs.extend(resources::paragraphs(checks, severity, details));
    paragraphs.extend(checks.iter().flat_map(|check| resident::paragraphs(check, details)));
    paragraphs.extend(warnings::paragraphs(checks, severity, details));
    paragraphs
}

fn errors(checks: &[Check], details: Details) -> Vec<Paragraph> {
    let severity = Severity::Error;
    let mut paragraphs = Vec::new();

    let with = |verdict| checks.iter().filter(move |check| check.verdict == verdict);
    let failed = with(Verdict::Fail).filter(|check| has_only_a_reason(check));
    let unexplained: Vec<&Check> = with(Verdict::Error).chain(failed).collect();
    let are_alike = |first: &&Check, second: &&Check| {
        first.reason == second.reason && first.output.is_none() && second.output.is_none()
    };
    for alike in unexplained.chunk_by(are_alike) {
        paragraphs.push(reason_and_output(alike, severity, details));
    }

    paragraphs.extend(warnings::paragraphs(checks, severity, details));
    paragraphs.extend(breaches::paragraphs(checks, details));
    paragraphs.extend(base::regressions(checks, details));
    paragraphs.extend(checks.iter().flat_map(|check| idle::paragraphs(check, details)));
    // A leak of resources can cause a leak of blocks, and a cause comes before its effect.
    paragraphs.extend(resources::paragraphs(checks, severity, details));
    let growing = checks.iter().filter(|check| leaks::has_failed_for_growth(check));
    paragraphs.extend(growth::paragraphs(&leaks::growing(growing), severity, details));
    paragraphs.extend(growth::paragraphs(&leaks::lost(checks, severity), severity, details));
    paragraphs
}

/// Whether a check has blocks or resources whose growth gets a paragraph.
fn shows_growth(check: &Check) -> bool {
    check.sites().any(Site::grows_unaccepted) || !resources::groups(check).is_empty()
}

/// Whether a check has failed for something that no other paragraph shows.
fn has_only_a_reason(check: &Check) -> bool {
    let is_exhausted = check
        .findings
        .iter()
        .any(|finding| finding.kind == FindingKind::Resource && finding.resource.is_none());
    is_exhausted || (!check.has_failing_finding() && !shows_growth(check))
}

/// Returns the paragraph for checks that have the same reason, with what the first one printed.
fn reason_and_output(checks: &[&Check], severity: Severity, details: Details) -> Paragraph {
    let mut paragraph = Paragraph::new(severity.style(), severity.name(), &checks[0].reason);
    let output = checks[0].output.as_deref().unwrap_or_default().trim();
    let output = anstream::adapter::strip_str(output).to_string();
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let shown = if details.verbose { &lines[..] } else { excerpt(&lines) };
    for line in shown {
        paragraph.gutter("", " |", &format!(" {}", inert(line)));
    }
    if shown.len() < lines.len() {
        let hidden = count(lines.len() - shown.len(), "line");
        paragraph.gutter("", " |", &paint(FAINT, &format!(" ({hidden} more with -v)")));
    }
    paragraph.closing(checks);
    paragraph
}

/// Returns the last lines of an output, or those from its last panic on if that is earlier.
fn excerpt<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    let tail = lines.len().saturating_sub(MOST_OUTPUT_LINES);
    let panic = lines.iter().rposition(|line| line.contains("panicked at"));
    let first = panic.map_or(tail, |panic| panic.min(tail));
    &lines[first..lines.len().min(first + MOST_OUTPUT_LINES)]
}

/// Returns a note with a `[[test]]` entry for each test with a leak that no `[[allow]]` can name.
fn allow_whole_tests(checks: &[Check]) -> Option<Paragraph> {
    let tests = checks.iter().filter(|check| needs_test_entry(check));
    let entries: Vec<String> = tests.take(MOST_ENTRIES).map(test_entry).collect();
    if entries.is_empty() {
        return None;
    }
    let mut paragraph =
        Paragraph::new(STRONG, "note", "one entry accepts all that a test leaks on purpose");
    paragraph.allow("grow", &entries.join("\n"));
    Some(paragraph)
}

fn needs_test_entry(check: &Check) -> bool {
    let groups = leaks::groups(check.sites().filter(|site| site.grows_unaccepted()));
    let lacks_entry = groups.iter().any(|group| allow::for_group(group, check).is_none());
    check.kind == Kind::Test && check.has_finding(FindingKind::Growth) && lacks_entry
}

fn test_entry(check: &Check) -> String {
    // A pattern may have no other punctuation than this.
    let is_refused =
        |character: char| !character.is_alphanumeric() && !" :-_/.".contains(character);
    let pattern = check.name.replace(is_refused, "?");
    format!("[[test]]\nmatch = \"{pattern}\"\nallow = \"TODO: say why\"")
}
