//! Writes a summary in Markdown. Whatever comes from a program or its author is inside a code span
//! or a code block, where nothing is markup.

use std::collections::BTreeSet;

use super::details::Details;
use super::json::Report;
use super::schema::Check;
use super::style::inert;
use super::{base, breaches, diagnostics};
use crate::model::baseline::BaselineState;
use crate::model::units::count;
use crate::model::verdict::Verdict;

/// The most bytes that a job summary may have. GitHub drops a longer one whole.
pub const LONGEST: usize = 1 << 20;

const MOST_ITEMS: usize = 100;
const CUT: &str = "\nThe rest is left out for length. The log has all of it.\n";

/// Returns the summary of a report in at most `room` bytes.
pub fn of(report: &Report, details: Details, room: usize) -> String {
    let checks = &report.checks;
    let share = report.partition.as_ref().map(|share| format!(" ({})", share.partition));
    let mut parts =
        vec![format!("## heapcheck{}: {}\n", share.unwrap_or_default(), report.summary)];
    parts.extend(base::commit(checks).map(|commit| changes(commit, &base::rows(checks, details))));
    let with = |verdict| {
        let checks = checks.iter().filter(move |check| check.verdict == verdict);
        checks.map(|check| item(check, &check.reason))
    };
    parts.extend(list("Failed", with(Verdict::Fail)));
    parts.extend(list("Not measured", with(Verdict::Error)));
    parts.extend(list("Inconclusive", with(Verdict::Inconclusive)));
    let warnings = checks.iter().flat_map(|check| {
        let undenied =
            check.findings.iter().filter(|finding| finding.kind.is_warning() && !finding.is_denied);
        undenied.map(|finding| item(check, &finding.message))
    });
    parts.extend(list("Warnings", warnings));
    parts.extend(list("Allowed", checks.iter().filter_map(allowed)));
    let loose = breaches::baselines_in(checks, BaselineState::Loose);
    let loose = loose.into_iter().map(|(check, baseline)| item(check, &baseline.accept));
    parts.extend(list("Baselines that can be tightened", loose));
    let paragraphs = diagnostics::plain_paragraphs(checks, details);
    if !paragraphs.is_empty() {
        parts.push("\n### Details\n".to_owned());
    }
    // A terminal shows the worst last, and a page first.
    parts.extend(paragraphs.iter().rev().map(|paragraph| block(paragraph)));
    join_within(&parts, room)
}

/// Returns the table of what has risen and fallen since the base.
fn changes(commit: &str, rows: &[[String; 5]]) -> String {
    if rows.is_empty() {
        return format!("\nNo figure has changed since {}.\n", span(commit));
    }
    let cell = |text: &String| {
        if text.is_empty() { String::new() } else { span(text).replace('|', "\\|") }
    };
    let rows = rows.iter().map(|row| format!("| {} |\n", row.each_ref().map(cell).join(" | ")));
    let heading = format!(
        "\n### Since {}\n\n| {} |\n|--:|---|---|---|--:|\n",
        span(commit),
        base::COLUMNS.join(" | ")
    );
    heading + &String::from_iter(rows)
}

/// Joins as many whole parts as fit into `room` bytes, and says so if that is not all of them.
fn join_within(parts: &[String], room: usize) -> String {
    let mut text = String::new();
    for part in parts {
        if text.len() + part.len() + CUT.len() > room {
            return if CUT.len() > room { text } else { text + CUT };
        }
        text += part;
    }
    text
}

/// Returns an item with a check's allowed growth and the reasons for it, if it has any.
fn allowed(check: &Check) -> Option<String> {
    let mut reasons = BTreeSet::new();
    let mut bytes = 0.0;
    for site in check.sites() {
        if let (Some(reason), Some(growth)) = (&site.allowed, site.growth) {
            reasons.insert(reason.as_str());
            bytes += growth.bytes;
        }
    }
    if reasons.is_empty() {
        return None;
    }
    let reasons = Vec::from_iter(reasons).join("; ");
    Some(item(check, &format!("{}: {reasons}", check.period().size(bytes))))
}

fn item(check: &Check, text: &str) -> String {
    format!("- {}: {}\n", span(&check.name), span(text))
}

/// Returns a heading and its items, or nothing if there are no items.
fn list(title: &str, items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<String> = items.collect();
    if items.len() > MOST_ITEMS {
        let hidden = count(items.len() - MOST_ITEMS, "more check");
        items.truncate(MOST_ITEMS);
        items.push(format!("- and {hidden}\n"));
    }
    if !items.is_empty() {
        items.insert(0, format!("\n### {title}\n\n"));
    }
    items
}

/// Returns more backticks than any run of them in `text`, and at least `least`.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn span(text: &str) -> String {
    let fence = fence(text, 1);
    let gap = if fence.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{fence}{gap}{}{gap}{fence}", inert(text))
}

fn block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("\n{fence}text\n{}\n{fence}\n", text.trim_end())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;
    use crate::judge::suite::not_run;
    use crate::model::checks::NotRun;
    use crate::model::error::MeasureError;
    use crate::model::verdict::Kind;

    #[test]
    fn text_cannot_leave_its_span_or_block() {
        assert_eq!(span("a`` <b>\n# c"), "``` a`` <b>\\n# c ```");
        assert_eq!(block("````\n<b>"), "\n`````text\n````\n<b>\n`````\n");
    }

    #[test]
    fn a_long_summary_is_cut_between_blocks_and_says_so() {
        let check = |index| {
            let error = MeasureError::System { cause: format!("{index} broke") };
            crate::report::check(not_run(&NotRun::error(
                &format!("app t{index}"),
                Kind::Test,
                error,
            )))
        };
        let report = Report::new((0..500).map(check).collect(), Duration::ZERO);
        let text = of(&report, Details { root: Path::new(""), verbose: false }, 5000);
        assert!(text.len() <= 5000 && text.ends_with(&format!("```\n{CUT}")), "{text}");
        assert!(text.contains("500 errors") && text.contains("and 400 more checks"));
    }
}
