//! A summary in Markdown. Whatever comes from a program or its author is inside a code span or a
//! code block, where nothing is markup.

use super::details::Details;
use super::json::Report;
use super::schema::Check;
use super::style::inert;
use crate::model::baseline::BaselineState;
use crate::model::units::{count, size};
use crate::model::verdict::Verdict;

/// GitHub drops a longer job summary whole.
pub const LONGEST: usize = 1 << 20;

const MOST_ITEMS: usize = 100;
const CUT: &str = "\nThe rest is left out for length. The log has all of it.\n";

pub fn of(report: &Report, details: Details, room: usize) -> String {
    let checks = &report.checks;
    let share =
        report.partition.as_ref().map(|it| format!(" ({})", it.partition)).unwrap_or_default();
    let mut parts = vec![format!("## heapcheck{share}: {}\n", report.summary)];
    let with = |verdict| {
        checks.iter().filter(move |it| it.verdict == verdict).map(|it| item(it, &it.reason))
    };
    parts.extend(list("Failed", with(Verdict::Fail)));
    parts.extend(list("Not measured", with(Verdict::Error)));
    parts.extend(list("Inconclusive", with(Verdict::Inconclusive)));
    parts.extend(list("Allowed", checks.iter().filter_map(allowed)));
    let loose = checks.iter().filter_map(|check| {
        Some(item(
            check,
            &check.baseline.as_ref().filter(|it| it.state == BaselineState::Loose)?.accept,
        ))
    });
    parts.extend(list("Baselines that can be tightened", loose));
    let paragraphs = details.plain_paragraphs(checks);
    parts.extend((!paragraphs.is_empty()).then(|| "\n### Details\n".to_owned()));
    // A terminal shows the worst last, and a page first.
    parts.extend(paragraphs.iter().rev().map(|paragraph| block(paragraph)));

    let mut text = String::new();
    for part in parts {
        if text.len() + part.len() + CUT.len() > room {
            return if CUT.len() > room { text } else { text + CUT };
        }
        text += &part;
    }
    text
}

fn allowed(check: &Check) -> Option<String> {
    let sites = Vec::from_iter(
        check.sites().filter_map(|site| Some((site.allowed.as_deref()?, site.growth?.bytes))),
    );
    let mut reasons = Vec::from_iter(sites.iter().map(|site| site.0));
    reasons.sort_unstable();
    reasons.dedup();
    let bytes = size(sites.iter().map(|site| site.1).sum());
    (!sites.is_empty())
        .then(|| item(check, &format!("{bytes} per iteration: {}", reasons.join("; "))))
}

fn item(check: &Check, text: &str) -> String {
    format!("- {}: {}\n", span(&check.name), span(text))
}

fn list(title: &str, items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<String> = items.collect();
    if let Some(hidden @ 1..) = items.len().checked_sub(MOST_ITEMS) {
        items.splice(MOST_ITEMS.., [format!("- and {}\n", count(hidden, "more check"))]);
    }
    let title = (!items.is_empty()).then(|| format!("\n### {title}\n\n"));
    title.into_iter().chain(items).collect()
}

/// More backticks than any run of them in `text`.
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
