//! The paragraphs after a run: which there are, their order, and those for errors and growth.

use std::collections::HashMap;
use std::path::Path;

use anstyle::Style;

use super::leaks::{self, Leak, Line};
use super::paragraph::{Paragraph, note};
use super::schema::{Check, Process};
use super::style::{BAD, DOUBT, FAINT, STRONG, inert, paint};
use super::{breaches, frames, holders, idle, live, plot, resources};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::units::{count, size};
use crate::model::verdict::{Cause, Kind, Verdict};

pub const MOST_FRAMES: usize = 12;
const MOST_OUTPUT_LINES: usize = 30;
const MOST_LINES_PER_CHECK: usize = 8;
const MOST_ENTRIES: usize = 8;

#[derive(Clone, Copy)]
pub struct Details<'a> {
    /// Where relative source paths start.
    pub root: &'a Path,
    pub verbose: bool,
}

impl Details<'_> {
    /// What is wrong comes last, where it is seen first.
    pub fn paragraphs(self, checks: &[Check]) -> Vec<String> {
        let with = |verdict| checks.iter().filter(move |check| check.verdict == verdict);
        let grows = |check: &Check| {
            check.sites().any(Site::grows_unaccepted) || !resources::lines(check).is_empty()
        };
        let mut paragraphs = Vec::new();
        for run in checks.iter().filter(|check| check.kind == Kind::Run) {
            paragraphs.extend(live::paragraphs(run, self.verbose));
            paragraphs.extend(
                run.notes.iter().filter(|_| run.verdict == Verdict::Pass).map(|it| note(it)),
            );
        }
        let unexplained = with(Verdict::Inconclusive).filter(|check| self.verbose && !grows(check));
        paragraphs.extend(unexplained.map(|check| self.trouble(DOUBT, "warning", &[check])));
        let is_doubtful = |check: &&Check| self.verbose || check.cause == Some(Cause::StillGrowing);
        let doubtful = checks
            .iter()
            .filter(|check| check.cause.is_some() && !leaks::has_failed_for_growth(check));
        paragraphs.extend(self.leaks(
            DOUBT,
            "warning",
            doubtful.filter(is_doubtful),
            Site::grows_unaccepted,
        ));
        paragraphs.extend(self.leaks(
            DOUBT,
            "warning",
            leaks::losing(checks, false),
            leaks::is_lost,
        ));
        paragraphs.extend(resources::paragraphs(self, checks, false));
        let is_bare = |check: &&Check| {
            check
                .findings
                .iter()
                .any(|it| it.kind == FindingKind::Resource && it.resource.is_none())
                || (!check.has_failing_finding() && !grows(check))
        };
        let errors: Vec<&Check> =
            with(Verdict::Error).chain(with(Verdict::Fail).filter(is_bare)).collect();
        let is_alike = |a: &&Check, b: &&Check| {
            a.reason == b.reason && a.output.is_none() && b.output.is_none()
        };
        paragraphs
            .extend(errors.chunk_by(is_alike).map(|checks| self.trouble(BAD, "error", checks)));
        paragraphs.extend(breaches::paragraphs(checks, self.verbose));
        paragraphs.extend(checks.iter().flat_map(|check| idle::paragraphs(self, check)));
        // A cause comes before its effect.
        paragraphs.extend(resources::paragraphs(self, checks, true));
        paragraphs.extend(self.leaks(
            BAD,
            "error",
            checks.iter().filter(|it| leaks::has_failed_for_growth(it)),
            Site::grows_unaccepted,
        ));
        paragraphs.extend(self.leaks(BAD, "error", leaks::losing(checks, true), leaks::is_lost));
        paragraphs.extend(on_purpose(checks));
        paragraphs
    }

    /// The same without colours.
    pub fn plain_paragraphs(self, checks: &[Check]) -> Vec<String> {
        self.paragraphs(checks)
            .iter()
            .map(|it| anstream::adapter::strip_str(it).to_string())
            .collect()
    }

    fn trouble(self, style: Style, level: &str, checks: &[&Check]) -> String {
        let mut paragraph = Paragraph::new(style, level, &checks[0].reason);
        let output =
            anstream::adapter::strip_str(checks[0].output.as_deref().unwrap_or_default().trim())
                .to_string();
        let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        // The panic's message comes before its backtrace.
        let first = lines
            .iter()
            .rposition(|line| line.contains("panicked at"))
            .unwrap_or(lines.len())
            .min(lines.len().saturating_sub(MOST_OUTPUT_LINES));
        let shown = if self.verbose {
            &lines[..]
        } else {
            &lines[first..lines.len().min(first + MOST_OUTPUT_LINES)]
        };
        for line in shown {
            paragraph.gutter("", " |", &format!(" {}", inert(line)));
        }
        if shown.len() < lines.len() {
            paragraph.gutter(
                "",
                " |",
                &paint(
                    FAINT,
                    &format!(" ({} more with -v)", count(lines.len() - shown.len(), "line")),
                ),
            );
        }
        paragraph.closing(checks);
        paragraph.text
    }

    fn leaks<'c>(
        self,
        style: Style,
        level: &str,
        checks: impl Iterator<Item = &'c Check>,
        is_leaking: fn(&Site) -> bool,
    ) -> Vec<String> {
        let (mut paragraphs, mut hidden) = (Vec::new(), 0);
        let mut shown_for: HashMap<&str, usize> = HashMap::new();
        for leak in leaks::leaks(checks, is_leaking) {
            let shown = shown_for.entry(&leak[0].0.name).or_default();
            *shown += 1;
            if self.verbose || *shown <= MOST_LINES_PER_CHECK || leak.len() > 1 {
                paragraphs.push(self.leak(style, level, &leak));
            } else {
                hidden += 1;
            }
        }
        let rest = format!("-v shows {} with less", count(hidden, "more line"));
        paragraphs.extend((hidden > 0).then(|| note(&rest)));
        paragraphs
    }

    fn leak(self, style: Style, level: &str, leak: &Leak) -> String {
        let (check, line) = &leak[0];
        let mut paragraph = Paragraph::new(style, level, &line.headline(check));
        paragraph.frame(style, line.lead, self.root);
        let has_line =
            |process: &&Process| process.sites.iter().any(|site| std::ptr::eq(site, line.sites[0]));
        let process = check
            .processes
            .iter()
            .find(has_line)
            .filter(|_| check.kind == Kind::Loop || check.processes.len() > 1);
        let label = if check.kind == Kind::Test { "within" } else { "process" };
        paragraph.text_field(label, process.map(|process| &process.name));
        paragraph.field("type", line.types().into_iter().map(frames::type_name));
        let is_about_line = |finding: &&_| {
            check.sites_of(finding).any(|(site, _)| std::ptr::eq(site, line.sites[0]))
        };
        let cause =
            check.findings.iter().filter(is_about_line).find_map(|it| it.caused_by.as_ref());
        let cause = cause.and_then(|it| {
            Some(format!(
                "it goes in step with the leak of `{}` in `{}`",
                it.name,
                check.processes.get(it.process)?.name
            ))
        });
        paragraph.text_field("cause", &cause);
        paragraph.field(
            "for",
            line.heaviest().labels.iter().map(|it| resources::labelled(it, &size(it.growth))),
        );
        holders::describe(&mut paragraph, line, self.verbose);
        let bytes = |value| size(value as f64);
        paragraph.field("live", plot::course(style, &line.series(), check.iterations, bytes));
        self.stack(&mut paragraph, line);
        let with_budget = check
            .findings
            .iter()
            .filter(|it| it.kind == FindingKind::Growth && it.breach.is_some());
        for breach in
            with_budget.filter(is_about_line).filter_map(|finding| finding.breach.as_ref())
        {
            let (limit, measured) = (size(breach.limit), size(breach.measured));
            paragraph.text_field(
                "budget",
                [&format!("{limit} per iteration ({}), against {measured} in all", breach.set_at)],
            );
        }
        paragraph.closing(&leak.iter().map(|&(check, _)| check).collect::<Vec<_>>());
        if let Some(entry) = line.allow_entries().filter(|_| check.verdict == Verdict::Fail) {
            paragraph.allow(if line.sites[0].growth.is_some() { "grow" } else { "stay" }, &entry);
        }
        paragraph.text
    }

    fn stack(self, paragraph: &mut Paragraph, line: &Line) {
        let mut lines = frames::stack_lines(&line.sites[0].stack, self.verbose, MOST_FRAMES);
        if line.own_sites() > 1 {
            lines.push(paint(
                FAINT,
                &format!(
                    "(the heaviest of {} through this line; --report has all)",
                    count(line.own_sites(), "stack")
                ),
            ));
        }
        paragraph.field("stack", lines);
        if line.lead.is_some_and(|lead| lead.file.is_none()) {
            paragraph.field("note", ["there is no debug info to give the line; install it or build with it (in a Cargo profile: `debug = true` and no `strip`)".to_owned()]);
        }
    }
}

/// One entry for each test that a single `[[allow]]` would not make pass.
fn on_purpose(checks: &[Check]) -> Option<String> {
    let needs_its_own = |check: &&Check| {
        let lines = leaks::lines(check.sites().filter(|site| site.grows_unaccepted()));
        let resources = resources::lines(check).len();
        let has_leaked = check.has_finding(FindingKind::Growth)
            || (resources > 0 && check.has_finding(FindingKind::Resource));
        let lacks_entry = lines.iter().any(|line| line.allow_entries().is_none());
        check.kind == Kind::Test && has_leaked && (lines.len() + resources > 1 || lacks_entry)
    };
    let entry = |check: &Check| {
        // In a pattern, other signs than these are refused.
        let is_sign = |it: char| !it.is_alphanumeric() && !" :-_/.".contains(it);
        let pattern = check.name.replace(is_sign, "?");
        format!("[[test]]\nmatch = \"{pattern}\"\nallow = \"TODO: say why\"")
    };
    let entries = Vec::from_iter(checks.iter().filter(needs_its_own).take(MOST_ENTRIES).map(entry));
    let mut paragraph =
        Paragraph::new(STRONG, "note", "one entry accepts all that a test leaks on purpose");
    paragraph.allow("grow", &entries.join("\n"));
    (!entries.is_empty()).then_some(paragraph.text)
}
