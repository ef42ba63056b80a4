//! Lays out a line of source with a mark below it, as the compiler's diagnostics do.

use anstyle::Style;

/// The column at the left of a diagnostic, which holds the line number.
#[derive(Clone, Copy)]
pub struct Gutter {
    pub width: usize,
    style: Style,
}

impl Gutter {
    pub fn new(width: usize, style: Style) -> Self {
        Self { width, style }
    }

    /// Returns an unstyled gutter that is just wide enough for the number of `line`.
    pub fn plain(line: usize) -> Self {
        Self::new(line.to_string().len(), Style::new())
    }

    /// Returns one row: `left` within the gutter, then `separator`, then `rest` and a line break.
    pub fn row(self, left: &str, separator: &str, rest: &str) -> String {
        let Self { width, style } = self;
        format!("{style}{left:>width$}{separator}{style:#}{rest}\n")
    }

    /// Returns the row that names a place in a file.
    pub fn location(self, place: &str) -> String {
        self.row("", "-->", &format!(" {place}"))
    }

    /// Returns the rows that show `text` as line `number`, with `underline` below it.
    pub fn source_line(self, number: usize, text: &str, underline: &str) -> String {
        let mut rows = self.row("", " |", "");
        rows += &self.row(&number.to_string(), " |", &format!(" {text}"));
        rows += &self.row("", " |", &format!(" {underline}"));
        rows
    }
}
