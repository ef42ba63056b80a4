//! The paragraphs after a run, laid out like the compiler's diagnostics.

use std::fmt::Write;
use std::path::Path;

use anstyle::Style;

use super::leaks::{self, Leak, Line};
use super::plot;
use super::style::{BAD, DOUBT, FAINT, MARGIN, STRONG, inert, paint, status};
use crate::check::{Cause, Check, Kind, Process, Verdict};
use crate::quantity::{self, count, size};
use crate::stack::{Frame, Origin};

const MOST_FRAMES: usize = 12;
const MOST_OUTPUT_LINES: usize = 30;
const MOST_LINES_PER_CHECK: usize = 8;
const MOST_LINES_PER_PROCESS: usize = 5;
const MOST_PROCESSES: usize = 8;
const LONGEST_SOURCE_LINE: usize = 160;

#[derive(Clone, Copy)]
pub struct Details<'a> {
    /// Where relative source paths start.
    pub root: &'a Path,
    pub verbose: bool,
}

/// A headline, and labelled lines below it.
struct Paragraph {
    text: String,
    margin: usize,
}

impl Paragraph {
    fn new(style: Style, level: &str, headline: &str) -> Self {
        Self {
            text: format!("{}{}\n", paint(style, level), paint(STRONG, &format!(": {headline}"))),
            margin: 2,
        }
    }

    fn gutter(&mut self, left: &str, mark: &str, rest: &str) {
        let _ = writeln!(
            self.text,
            "{MARGIN}{left:>width$}{mark}{MARGIN:#}{rest}",
            width = self.margin
        );
    }

    /// `lines` are already painted.
    fn field(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        for (index, line) in lines.into_iter().enumerate() {
            match index {
                0 => self.gutter(
                    "",
                    " =",
                    &format!(" {} {line}", paint(STRONG, &format!("{label}:"))),
                ),
                _ => {
                    self.text +=
                        &format!("{:indent$}{line}\n", "", indent = self.margin + label.len() + 5)
                }
            }
        }
    }

    fn text_field<'a>(&mut self, label: &str, texts: impl IntoIterator<Item = &'a String>) {
        texts.into_iter().for_each(|text| self.field(label, text.lines().map(inert)));
    }

    fn closing(&mut self, checks: &[&Check]) {
        let mut names: Vec<String> = checks.iter().map(|check| inert(&check.name)).collect();
        names.sort();
        if checks[0].kind != Kind::Run {
            self.field(if names.len() == 1 { "check" } else { "checks" }, names);
        }
        self.text_field("note", &checks[0].notes);
        self.text_field("help", &checks[0].help);
        self.text_field("rerun", &checks[0].rerun);
    }
}

impl Details<'_> {
    /// What is wrong comes last, where it is seen first.
    pub fn paragraphs(self, checks: &[Check]) -> Vec<String> {
        let with = |verdict| {
            checks.iter().filter(move |check| check.verdict == verdict && check.kind != Kind::Run)
        };
        let has_sites =
            |check: &&Check| check.processes.iter().any(|process| !process.sites.is_empty());
        let mut paragraphs: Vec<String> = checks
            .iter()
            .filter(|check| check.kind == Kind::Run)
            .flat_map(|check| self.run(check))
            .collect();
        if self.verbose {
            paragraphs.extend(
                with(Verdict::Inconclusive)
                    .filter(|check| !has_sites(check))
                    .map(|check| self.trouble(DOUBT, "warning", &[check])),
            );
        }
        let doubtful = with(Verdict::Inconclusive)
            .filter(|check| self.verbose || check.cause == Some(Cause::StillGrowing));
        paragraphs.extend(self.leaks(DOUBT, "warning", doubtful));
        let errors: Vec<&Check> = with(Verdict::Error)
            .chain(with(Verdict::Fail).filter(|check| !has_sites(check)))
            .collect();
        let is_alike = |a: &&Check, b: &&Check| {
            a.reason == b.reason && a.output.is_none() && b.output.is_none()
        };
        paragraphs
            .extend(errors.chunk_by(is_alike).map(|checks| self.trouble(BAD, "error", checks)));
        paragraphs.extend(self.leaks(BAD, "error", with(Verdict::Fail)));
        paragraphs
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
    ) -> Vec<String> {
        let (mut paragraphs, mut hidden) = (Vec::new(), 0);
        let mut shown_for: std::collections::HashMap<&str, usize> =
            std::collections::HashMap::new();
        for leak in leaks::leaks(checks) {
            let shown = shown_for.entry(&leak[0].0.name).or_default();
            *shown += 1;
            if self.verbose || *shown <= MOST_LINES_PER_CHECK || leak.len() > 1 {
                paragraphs.push(self.leak(style, level, &leak));
            } else {
                hidden += 1;
            }
        }
        paragraphs.extend((hidden > 0).then(|| {
            Paragraph::new(
                STRONG,
                "note",
                &format!("-v shows {} with less growth", count(hidden, "more line")),
            )
            .text
        }));
        paragraphs
    }

    fn leak(self, style: Style, level: &str, leak: &Leak) -> String {
        let (check, line) = &leak[0];
        let series = line.series();
        let is_spare_capacity = series.first() == series.last();
        let headline = match (check.cause, is_spare_capacity) {
            (_, true) => format!(
                "{} made a block that fills by {} per iteration",
                name(line.lead),
                size(line.growth().bytes)
            ),
            (Some(_), _) => {
                format!("{} has so far kept {} per iteration", name(line.lead), line.growth())
            }
            (None, _) => format!("{} keeps {} per iteration", name(line.lead), line.growth()),
        };
        let mut paragraph = Paragraph::new(style, level, &headline);
        self.source(&mut paragraph, style, line.lead);
        if let (Some(&first), Some(&last), Some(iterations)) =
            (series.first(), series.last(), check.iterations)
        {
            let span = format!(
                "{} to {} in {}",
                size(first as f64),
                size(last as f64),
                quantity::iterations(iterations)
            );
            paragraph.field("live", [format!("{} {span}", paint(style, &plot::bars(&series)))]);
        }
        self.stack(&mut paragraph, line);
        paragraph.closing(&leak.iter().map(|&(check, _)| check).collect::<Vec<_>>());
        paragraph.text
    }

    fn source(self, paragraph: &mut Paragraph, style: Style, lead: Option<&Frame>) {
        let Some((frame, place)) = lead.and_then(|frame| Some((frame, frame.place()?))) else {
            return;
        };
        let number = frame.line.unwrap_or_default();
        paragraph.margin = number.to_string().len().max(2);
        paragraph.gutter("", "-->", &format!(" {}", inert(&place)));
        let path = self.root.join(frame.file.as_deref().unwrap_or_default());
        let file = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
        if let Some(text) =
            String::from_utf8_lossy(&file).lines().nth((number as usize).wrapping_sub(1))
        {
            let text: String = inert(text.trim_end()).chars().take(LONGEST_SOURCE_LINE).collect();
            let code = text.trim_start();
            paragraph.gutter("", " |", "");
            paragraph.gutter(&number.to_string(), " |", &format!(" {text}"));
            paragraph.gutter(
                "",
                " |",
                &format!(
                    " {}{}",
                    &text[..text.len() - code.len()],
                    paint(style, &"^".repeat(code.chars().count()))
                ),
            );
        }
    }

    fn stack(self, paragraph: &mut Paragraph, line: &Line) {
        let stack = &line.sites[0].stack;
        let frames = if self.verbose { stack.0.iter().collect() } else { stack.essence() };
        let mut lines =
            frame_lines(&frames, line.lead, if self.verbose { usize::MAX } else { MOST_FRAMES });
        if line.sites.len() > 1 {
            lines.push(paint(
                FAINT,
                &format!(
                    "(the heaviest of {} through this line; --report has all)",
                    count(line.sites.len(), "stack")
                ),
            ));
        }
        paragraph.field("stack", lines);
        if line.lead.is_some_and(|lead| lead.file.is_none() && lead.origin != Origin::Runtime) {
            paragraph.field("note", ["there is no debug info to give the line; in a Cargo profile, set `debug = \"line-tables-only\"` and no `strip`".to_owned()]);
        }
    }

    fn run(self, check: &Check) -> Vec<String> {
        let mut measured: Vec<&Process> =
            check.processes.iter().filter(|process| process.live.is_some()).collect();
        let hidden = if self.verbose { 0 } else { measured.len().saturating_sub(MOST_PROCESSES) };
        if hidden > 0 {
            measured[1..].sort_by_key(|process| std::cmp::Reverse(process.live));
            measured.truncate(MOST_PROCESSES);
        }
        let mut paragraphs: Vec<String> =
            measured.into_iter().map(|process| self.process(process)).collect();
        paragraphs.extend((hidden > 0).then(|| {
            Paragraph::new(
                STRONG,
                "note",
                &format!("-v shows {} with less", count(hidden, "more process")),
            )
            .text
        }));
        match check.verdict {
            Verdict::Pass => paragraphs
                .extend(check.notes.iter().map(|note| Paragraph::new(STRONG, "note", note).text)),
            _ => paragraphs.push(self.trouble(BAD, "error", &[check])),
        }
        paragraphs
    }

    fn process(self, process: &Process) -> String {
        let end = process.exit.map(|status| format!(", exit {status}")).unwrap_or_default();
        let subject = format!(
            "{} (pid {}{end}): {} live",
            process.name,
            process.pid,
            process.live.unwrap_or_default()
        );
        let mut text = status(MARGIN, "Process", &subject) + "\n";
        let lines = leaks::lines(process);
        let (shown, rest) = lines.split_at(if self.verbose {
            lines.len()
        } else {
            lines.len().min(MOST_LINES_PER_PROCESS)
        });
        for line in shown {
            let stack = &line.sites[0].stack;
            let frames = if self.verbose { stack.0.iter().collect() } else { stack.essence() };
            let stacks = if line.sites.len() > 1 {
                format!(", from {}", count(line.sites.len(), "stack"))
            } else {
                String::new()
            };
            let blocks = format!("in {}{stacks}", count(line.live().blocks as usize, "block"));
            let _ = writeln!(text, "{}", status(STRONG, &size(line.live().bytes as f64), &blocks));
            for frame in frame_lines(
                &frames,
                line.lead,
                if self.verbose { usize::MAX } else { MOST_FRAMES / 2 },
            ) {
                let _ = writeln!(text, "{:15}{frame}", "");
            }
        }
        if !rest.is_empty() {
            let live: quantity::Amount = rest.iter().map(Line::live).sum();
            let blocks = format!(
                "in {} at {}, which -v shows",
                count(live.blocks as usize, "block"),
                count(rest.len(), "more line")
            );
            let _ = writeln!(text, "{}", status(STRONG, &size(live.bytes as f64), &blocks));
        }
        text
    }
}

fn name(lead: Option<&Frame>) -> String {
    lead.map_or_else(
        || "unknown code".to_owned(),
        |frame| frame.place().unwrap_or_else(|| format!("`{frame}`")),
    )
}

/// Up to about `most` frames. The leading one is always among them.
fn frame_lines(frames: &[&Frame], lead: Option<&Frame>, most: usize) -> Vec<String> {
    let lead_at = frames.iter().position(|&frame| Some(frame) == lead).unwrap_or(0);
    let is_shown = |index: usize| {
        frames.len() <= most.saturating_add(1)
            || if lead_at < most - 2 {
                index < most
            } else {
                index < most / 2 || (lead_at - 2..lead_at + most / 2 - 2).contains(&index)
            }
    };
    let indices: Vec<usize> = (0..frames.len()).collect();
    let runs = indices.chunk_by(|&a, &b| !is_shown(a) && !is_shown(b));
    runs.map(|run| {
        if is_shown(run[0]) {
            frame_line(frames[run[0]])
        } else {
            paint(FAINT, &format!("({})", count(run.len(), "more frame")))
        }
    })
    .collect()
}

fn frame_line(frame: &Frame) -> String {
    // Of a dependency's path, the part from the crate's own folder on says enough.
    let shorten = |place: String| match place
        .split_once("/registry/src/")
        .and_then(|(_, rest)| rest.split_once('/'))
    {
        Some((_, within_registry)) => within_registry.to_owned(),
        None => place,
    };
    let module = frame
        .module
        .as_ref()
        .filter(|_| frame.function.is_some())
        .map(|module| format!(" in {module}"));
    let place =
        frame.place().map(|place| format!(" at {}", shorten(place))).or(module).unwrap_or_default();
    paint(if frame.origin == Origin::User { STRONG } else { Style::new() }, &frame.to_string())
        + &paint(FAINT, &place)
}
