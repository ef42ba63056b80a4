//! Reads a text file that the user wrote, and makes errors that point into it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::model::error::usage;
use crate::model::snippet::Gutter;
use crate::model::text::cut;

/// A text file that has been read.
pub struct Source {
    /// Its path, as messages show it.
    pub path: PathBuf,
    /// Its text, without a byte-order mark, and with `\n` for every line break.
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(path: PathBuf, text: String) -> Self {
        let mut line_starts = vec![0];
        line_starts.extend(text.match_indices('\n').map(|(offset, _)| offset + 1));
        Self { path, text, line_starts }
    }

    /// Reads a file. It is a usage error if the file cannot be read or decoded.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, |_| None)
    }

    /// Reads another tool's file, whose comments may be in any encoding.
    pub fn read_leniently(path: &Path) -> Result<Self> {
        Self::read_with(path, |bytes| Some(String::from_utf8_lossy(bytes).into_owned()))
    }

    fn read_with(path: &Path, decode_fallback: fn(&[u8]) -> Option<String>) -> Result<Self> {
        let shown = shown(path);
        let bytes = std::fs::read(path)
            .map_err(|error| usage(format!("cannot read {}: {error}", shown.display())))?;
        let text = decode(&bytes).or_else(|| decode_fallback(&bytes)).ok_or_else(|| {
            usage(format!("{} is not UTF-8; save it in that encoding", shown.display()))
        })?;
        Ok(Self::new(shown, text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    /// Returns the line and the column of a byte offset, both counted from 1.
    fn position(&self, offset: usize) -> (usize, usize) {
        let offset = cut(&self.text, offset).len();
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line, self.text[self.line_starts[line - 1]..offset].chars().count() + 1)
    }

    /// Returns the place of a byte offset, as `file:line`.
    pub fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.position(offset).0)
    }

    /// Returns a usage error that shows the line at `offset`. The first line of `message` is the
    /// error, and any further line is its help.
    pub fn error(&self, offset: usize, message: &str) -> anyhow::Error {
        let (line, column) = self.position(offset);
        let text = self.text.lines().nth(line - 1).unwrap_or_default().replace('\t', " ");
        let gutter = Gutter::plain(line);
        let mut rows = gutter.location(&format!("{}:{line}:{column}", self.path.display()));
        rows += &gutter.source_line(line, &text, &format!("{}^", " ".repeat(column - 1)));
        let mut headline = message;
        if let Some((first_line, help)) = message.split_once('\n') {
            headline = first_line;
            rows += &gutter.row("", " =", &format!(" help: {help}"));
        }
        // An error's message does not end in a line break.
        rows.pop();
        usage(format!("{headline}\n{rows}"))
    }
}

/// Returns a path as messages show it: relative to the working directory, if it lies below that.
pub fn shown(path: &Path) -> PathBuf {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path).to_owned()
}

/// Decodes UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, _odd_byte) = rest.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => String::from_utf8(rest.to_vec()).ok(),
        _ => String::from_utf8(bytes.to_vec()).ok(),
    }
}
