//! The paragraphs for broken budgets and baselines.

use std::path::Path;

use anstyle::AnsiColor;

use super::frames::site_line;
use super::paragraph::Paragraph;
use super::schema::{Check, Finding};
use super::style::{BAD, FAINT, paint};
use crate::model::baseline::{BaselineReport, BaselineState};
use crate::model::finding::FindingKind;
use crate::model::units::count;

const MOST_SITES: usize = 5;
const MOST_DIFF_LINES: usize = 40;

pub fn paragraphs(checks: &[Check], verbose: bool) -> Vec<String> {
    let with = |state| {
        checks
            .iter()
            .filter_map(move |it| Some((it, it.baseline.as_ref().filter(|it| it.state == state)?)))
    };
    let mut paragraphs = Vec::from_iter(missing(&Vec::from_iter(with(BaselineState::Missing))));
    paragraphs.extend(
        with(BaselineState::Exceeded).map(|(check, baseline)| exceeded(check, baseline, verbose)),
    );
    for check in checks {
        let findings = check.findings.iter().filter(|finding| finding.kind == FindingKind::Budget);
        paragraphs.extend(findings.map(|finding| budget(check, finding, verbose)));
    }
    paragraphs
}

/// The file and the line in `file:line`.
pub fn file_and_line(place: &str) -> Option<(&Path, u32)> {
    let (file, line) = place.rsplit_once(':')?;
    Some((Path::new(file), line.parse().ok()?))
}

fn budget(check: &Check, finding: &Finding, verbose: bool) -> String {
    let place =
        finding.breach.as_ref().and_then(|it| Some((&it.set_at, file_and_line(&it.set_at)?)));
    // The place is shown below the headline, with its source.
    let headline = finding.headline.as_ref().filter(|_| place.is_some());
    let mut paragraph = Paragraph::new(BAD, "error", headline.unwrap_or(&finding.message));
    if let Some((set_at, (file, line))) = place {
        paragraph.source(BAD, set_at, file, line);
    }
    if let Some(breach) = &finding.breach {
        let sites = check.sites_of(finding).take(if verbose { usize::MAX } else { MOST_SITES });
        paragraph
            .field("most", sites.map(|(site, value)| site_line(&breach.figure.show(value), site)));
    }
    paragraph.closing(&[check]);
    paragraph.text
}

fn missing(checks: &[(&Check, &BaselineReport)]) -> Option<String> {
    let (headline, command) = match checks {
        [] => return None,
        [(_, baseline)] => {
            (format!("the baseline {} is missing", baseline.file), baseline.accept.as_str())
        }
        _ => (format!("{} are missing", count(checks.len(), "baseline")), "cargo heapcheck accept"),
    };
    let mut paragraph = Paragraph::new(BAD, "error", &headline);
    paragraph.checks(&Vec::from_iter(checks.iter().map(|&(check, _)| check)));
    let flags = if checks.len() > 1 { " with the same flags" } else { "" };
    paragraph.text_field("help", [&format!("run `{command}`{flags}, and commit what it writes")]);
    Some(paragraph.text)
}

fn exceeded(check: &Check, baseline: &BaselineReport, verbose: bool) -> String {
    let findings =
        Vec::from_iter(check.findings.iter().filter(|it| it.kind == FindingKind::Baseline));
    let headline = match findings[..] {
        [finding] => finding.message.clone(),
        _ => format!("{} are over their baseline", count(findings.len(), "site")),
    };
    let mut paragraph = Paragraph::new(BAD, "error", &headline);
    paragraph.source(BAD, &baseline.file, Path::new(""), 0);
    let most = if verbose { usize::MAX } else { MOST_DIFF_LINES };
    for line in baseline.diff.iter().take(most) {
        let colour = if line.starts_with('-') { AnsiColor::Red } else { AnsiColor::Green };
        paragraph.gutter("", " |", &format!(" {}", paint(colour.on_default(), line)));
    }
    if let Some(hidden @ 1..) = baseline.diff.len().checked_sub(most) {
        paragraph.gutter(
            "",
            " |",
            &paint(FAINT, &format!(" ({} more with -v)", count(hidden, "line"))),
        );
    }
    let risen = |finding: &&Finding| {
        let (breach, (site, value)) =
            finding.breach.as_ref().zip(check.sites_of(finding).next())?;
        Some(site_line(&breach.figure.show(value), site))
    };
    paragraph.field("now", findings.iter().filter_map(risen).take(most / 2));
    paragraph.closing(&[check]);
    let review = if baseline.pending.is_some() {
        "\nor review the pending file with `cargo insta review`"
    } else {
        ""
    };
    paragraph.text_field("accept", [&format!("{}{review}", baseline.accept)]);
    paragraph.text
}
