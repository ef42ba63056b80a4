//! A text file that the user wrote, and errors that point into it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::status::usage;

pub struct Source {
    /// As shown in messages.
    pub path: PathBuf,
    /// Without a byte-order mark.
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let shown = path.strip_prefix(here).unwrap_or(path).to_owned();
        let bytes = std::fs::read(path)
            .map_err(|error| usage(format!("cannot read {}: {error}", shown.display())))?;
        let text = decode(bytes).ok_or_else(|| {
            usage(format!("{} is not UTF-8; save it in that encoding", shown.display()))
        })?;
        Ok(Self { path: shown, text })
    }

    /// The line and column of a byte offset, from 1.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        (
            before.matches('\n').count() + 1,
            before.rsplit('\n').next().unwrap_or_default().chars().count() + 1,
        )
    }

    /// `file:line`.
    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.position(offset).0)
    }

    pub fn error(&self, offset: usize, message: &str) -> anyhow::Error {
        let (line, column) = self.position(offset);
        let text = self.text.lines().nth(line - 1).unwrap_or_default().replace('\t', " ");
        let margin = " ".repeat(line.to_string().len());
        let (message, help) =
            message.split_once('\n').map_or((message, String::new()), |(first, rest)| {
                (first, format!("\n{margin} = help: {rest}"))
            });
        usage(format!(
            "{message}\n{margin}--> {}:{line}:{column}\n{margin} |\n{line} | {text}\n{margin} | {:>column$}{help}",
            self.path.display(),
            "^",
        ))
    }
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: Vec<u8>) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
    };
    match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => String::from_utf8(bytes).ok(),
    }
}
