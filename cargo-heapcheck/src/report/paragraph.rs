//! A paragraph laid out like one of the compiler's diagnostics.

use std::fmt::Write;
use std::path::Path;

use anstyle::Style;

use super::schema::Check;
use super::style::{MARGIN, STRONG, inert, paint};
use crate::model::stack::Frame;
use crate::model::verdict::Kind;

const LONGEST_SOURCE_LINE: usize = 160;

/// A headline, and labelled lines below it.
pub struct Paragraph {
    pub text: String,
    margin: usize,
}

impl Paragraph {
    pub fn new(style: Style, level: &str, headline: &str) -> Self {
        Self {
            text: format!("{}{}\n", paint(style, level), paint(STRONG, &format!(": {headline}"))),
            margin: 2,
        }
    }

    pub fn gutter(&mut self, left: &str, mark: &str, rest: &str) {
        let _ = writeln!(
            self.text,
            "{MARGIN}{left:>width$}{mark}{MARGIN:#}{rest}",
            width = self.margin
        );
    }

    /// `lines` are already painted.
    pub fn field(&mut self, label: &str, lines: impl IntoIterator<Item = String>) {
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

    pub fn text_field<'a>(&mut self, label: &str, texts: impl IntoIterator<Item = &'a String>) {
        texts.into_iter().for_each(|text| self.field(label, text.lines().map(inert)));
    }

    pub fn checks(&mut self, checks: &[&Check]) {
        let mut names: Vec<String> = checks.iter().map(|check| inert(&check.name)).collect();
        names.sort();
        names.dedup();
        if checks[0].kind != Kind::Run {
            self.field(if names.len() == 1 { "check" } else { "checks" }, names);
        }
    }

    pub fn closing(&mut self, checks: &[&Check]) {
        self.checks(checks);
        self.text_field("note", &checks[0].notes);
        self.text_field("help", &checks[0].help);
        self.text_field("rerun", &checks[0].rerun);
    }

    pub fn allow(&mut self, aim: &str, entries: &str) {
        let lead_in = format!("if it is meant to {aim}, add this to heapcheck.toml");
        self.field("allow", [lead_in].into_iter().chain(entries.lines().map(inert)));
    }

    /// Points at a frame's line, if it has one. Relative paths start at `root`.
    pub fn frame(&mut self, style: Style, frame: Option<&Frame>, root: &Path) {
        if let Some((frame, place)) = frame.and_then(|frame| Some((frame, frame.place()?))) {
            let file = root.join(frame.file.as_deref().unwrap_or_default());
            self.source(style, &place, &file, frame.line.unwrap_or_default());
        }
    }

    /// Points at `place`, and shows that line of `file` if it can be read.
    pub fn source(&mut self, style: Style, place: &str, file: &Path, number: u32) {
        self.margin = number.to_string().len().max(2);
        self.gutter("", "-->", &format!(" {}", inert(place)));
        let file = file.is_file().then(|| std::fs::read(file).ok()).flatten().unwrap_or_default();
        let file = String::from_utf8_lossy(&file);
        let Some(text) = file.lines().nth((number as usize).wrapping_sub(1)) else { return };
        let text = inert(text.trim_start_matches('\u{feff}').trim_end());
        let text: String = text.chars().take(LONGEST_SOURCE_LINE).collect();
        let code = text.trim_start();
        let marks = paint(style, &"^".repeat(code.chars().count()));
        self.gutter("", " |", "");
        self.gutter(&number.to_string(), " |", &format!(" {text}"));
        self.gutter("", " |", &format!(" {}{marks}", &text[..text.len() - code.len()]));
    }
}

pub fn note(text: &str) -> String {
    Paragraph::new(STRONG, "note", text).text
}
