//! A text file that the user wrote, and errors that point into it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::error::usage;

pub struct Source {
    /// As shown in messages.
    pub path: PathBuf,
    /// Without a byte-order mark, and with `\n` at the end of each line.
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(path: PathBuf, text: String) -> Self {
        let line_starts =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, |_| None)
    }

    /// For other tools' files, whose comments may be in any encoding.
    pub fn read_leniently(path: &Path) -> Result<Self> {
        Self::read_with(path, |bytes| Some(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn read_with(path: &Path, otherwise: fn(&[u8]) -> Option<String>) -> Result<Self> {
        let shown = shown(path);
        let bytes = std::fs::read(path)
            .map_err(|error| usage(format!("cannot read {}: {error}", shown.display())))?;
        let text = decode(&bytes).or_else(|| otherwise(&bytes)).ok_or_else(|| {
            usage(format!("{} is not UTF-8; save it in that encoding", shown.display()))
        })?;
        Ok(Self::new(shown, text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    /// The line and column of a byte offset, from 1.
    fn position(&self, offset: usize) -> (usize, usize) {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line, self.text[self.line_starts[line - 1]..offset].chars().count() + 1)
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
            "{message}\n{margin}--> {}:{line}:{column}\n{margin} |\n{line} | {text}\n{margin} | {}^{help}",
            self.path.display(),
            " ".repeat(column - 1),
        ))
    }
}

/// Relative to the working directory, where it lies below that.
pub fn shown(path: &Path) -> PathBuf {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path).to_owned()
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }
}
