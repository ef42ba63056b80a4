//! Paints text in cargo's colours, and keeps other people's text from acting on the terminal.

use anstyle::{AnsiColor, Style};

pub const GOOD: Style = AnsiColor::BrightGreen.on_default().bold();
pub const BAD: Style = AnsiColor::BrightRed.on_default().bold();
pub const DOUBT: Style = AnsiColor::Yellow.on_default().bold();
pub const MARGIN: Style = AnsiColor::BrightBlue.on_default().bold();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();

/// Whether a paragraph or an annotation is about a failure, or only about a doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }

    pub fn style(self) -> Style {
        match self {
            Self::Warning => DOUBT,
            Self::Error => BAD,
        }
    }
}

/// Returns one line of text in a style.
pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", inert(text))
}

/// Returns a right-aligned verb and its subject, as cargo writes them.
pub fn status(style: Style, verb: &str, subject: &str) -> String {
    format!("{style}{verb:>12}{style:#} {}", inert(subject))
}

/// Pads text with spaces to any width. `format!` would panic at a width beyond 65,535.
pub fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(text.chars().count()))
}

/// Shows control characters as escapes, so that a name or a test's output cannot move the cursor,
/// set the title or begin a line of its own.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => shown.push_str("    "),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode())
            }
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    // CI systems act on these anywhere in a line.
    shown.replace("##[", "## [").replace("##vso[", "## vso[")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(
            inert("a\x1b]0;b\x07\r\n::error::é ##[error]"),
            r"a\u{1b}]0;b\u{7}\r\n::error::é ## [error]"
        );
    }
}
