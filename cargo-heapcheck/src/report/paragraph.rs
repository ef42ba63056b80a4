//! Lays out a paragraph like one of the compiler's diagnostics.

use std::collections::HashSet;
use std::path::Path;

use anstyle::Style;

use super::schema::Check;
use super::style::{MARGIN, STRONG, inert, paint};
use crate::model::snippet::Gutter;
use crate::model::stack::Frame;
use crate::model::verdict::Kind;

const LONGEST_SOURCE_LINE: usize = 160;
const NARROWEST_GUTTER: usize = 2;

/// A headline, and labelled lines below it.
pub struct Paragraph {
    text: String,
    gutter: Gutter,
    /// Its last fields, which it leaves to a later paragraph that has the same.
    advice: Vec<Advice>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Advice {
    label: &'static str,
    text: String,
    /// The check that it is about, unless it holds for any.
    check: Option<String>,
}

/// Returns the texts of paragraphs. Each piece of advice is in the last one that has it.
pub fn texts(paragraphs: Vec<Paragraph>) -> Vec<String> {
    let mut given = HashSet::new();
    let finish = |mut paragraph: Paragraph| {
        for advice in std::mem::take(&mut paragraph.advice) {
            if given.insert(advice.clone()) {
                paragraph.text_field(advice.label, [&advice.text]);
            }
        }
        paragraph.text
    };
    let mut texts = Vec::from_iter(paragraphs.into_iter().rev().map(finish));
    texts.reverse();
    texts
}

impl Paragraph {
    pub fn new(style: Style, level: &str, headline: &str) -> Self {
        Self::plain(format!("{}{}\n", paint(style, level), paint(STRONG, &format!(": {headline}"))))
    }

    /// Makes a paragraph that begins with these lines, which are already painted.
    pub fn plain(text: String) -> Self {
        Self { text, gutter: Gutter::new(NARROWEST_GUTTER, MARGIN), advice: Vec::new() }
    }

    /// Adds a row that has `left` in the gutter, then `separator`, then `rest`.
    pub fn gutter(&mut self, left: &str, separator: &str, rest: &str) {
        self.text += &self.gutter.row(left, separator, rest);
    }

    /// Adds a label with its lines, which are already painted. Without lines it adds nothing.
    pub fn field(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
        let mut lines = lines.into_iter();
        let Some(first) = lines.next() else { return };
        let line = format!(" {} {first}", paint(STRONG, &format!("{label}:")));
        self.gutter("", " =", line.trim_end());
        let indent = " ".repeat(self.gutter.width + " = ".len() + label.len() + ": ".len());
        for line in lines {
            self.text += &format!("{indent}{line}\n");
        }
    }

    /// Adds a field for each of `texts`, with control characters escaped.
    pub fn text_field<'a>(&mut self, label: &str, texts: impl IntoIterator<Item = &'a String>) {
        for text in texts {
            self.field(label, text.lines().map(inert));
        }
    }

    /// Adds the names of the checks that the paragraph is about, unless it is about a run.
    pub fn checks(&mut self, checks: &[&Check]) {
        let mut names: Vec<String> = checks.iter().map(|check| inert(&check.name)).collect();
        names.sort();
        names.dedup();
        if !matches!(checks[0].kind, Kind::Run | Kind::Watch) {
            self.field(if names.len() == 1 { "check" } else { "checks" }, names);
        }
    }

    /// Adds the last fields: the checks' names, and the first check's notes, help and rerun command.
    pub fn closing(&mut self, checks: &[&Check]) {
        self.checks(checks);
        let check = checks[0];
        for text in check.notes.iter().cloned() {
            self.advice.push(Advice { label: "note", text, check: Some(check.name.clone()) });
        }
        check.help.iter().for_each(|text| self.advise("help", text));
        check.rerun.iter().for_each(|text| self.advise("rerun", text));
    }

    /// Adds a field that a whole run shows only once.
    pub fn advise(&mut self, label: &'static str, text: &str) {
        self.advice.push(Advice { label, text: text.to_owned(), check: None });
    }

    /// Adds the `entries` of `heapcheck.toml` that would accept what the paragraph reports.
    pub fn allow(&mut self, aim: &str, entries: &str) {
        // The entries have their lines to themselves, so that they can be copied.
        self.field("allow", [String::new()].into_iter().chain(entries.lines().map(inert)));
        self.advise(
            "help",
            &format!("if something is meant to {aim}, add its `allow` to heapcheck.toml"),
        );
    }

    /// Points at a frame's line, if it has one. Relative paths start at `root`.
    pub fn frame(&mut self, style: Style, frame: Option<&Frame>, root: &Path) {
        if let Some(frame) = frame
            && let Some(place) = frame.place()
        {
            let file = root.join(frame.file.as_deref().unwrap_or_default());
            self.source(style, &place, &file, frame.line.unwrap_or_default());
        }
    }

    /// Points at `place`, and shows that line of `file` if it can be read.
    pub fn source(&mut self, style: Style, place: &str, file: &Path, number: u32) {
        self.gutter.width = number.to_string().len().max(NARROWEST_GUTTER);
        self.text += &self.gutter.location(&inert(place));
        let Some(text) = read_line(file, number as usize) else { return };
        let code = text.trim_start();
        let indent = &text[..text.len() - code.len()];
        let marks = paint(style, &"^".repeat(code.chars().count()));
        self.text += &self.gutter.source_line(number as usize, &text, &format!("{indent}{marks}"));
    }
}

/// Returns the line with this number, counted from 1, escaped and cut to a length that can be shown.
fn read_line(file: &Path, number: usize) -> Option<String> {
    // Reading a pipe or a device could block.
    if !file.is_file() {
        return None;
    }
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let line = text.lines().nth(number.checked_sub(1)?)?;
    let line = inert(line.trim_start_matches('\u{feff}').trim_end());
    Some(line.chars().take(LONGEST_SOURCE_LINE).collect())
}

/// Returns a paragraph that consists of one note.
pub fn note(text: &str) -> Paragraph {
    Paragraph::new(STRONG, "note", text)
}
