//! Checks the names of a loop's variables, and the patterns that capture some from a process's output.

use regex::{Regex, RegexBuilder};

use crate::judge::rules::regex_complaint;

/// Compiles a pattern for output. `^` and `$` are for lines.
pub fn output_pattern(text: &str) -> Result<Regex, String> {
    let pattern = RegexBuilder::new(text)
        .multi_line(true)
        .crlf(true)
        .build()
        .map_err(|error| regex_complaint(&error))?;
    pattern.capture_names().flatten().try_for_each(require_variable_name)?;
    Ok(pattern)
}

pub fn require_variable_name(name: &str) -> Result<(), String> {
    let is_plain =
        name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(format!("`{name}` cannot be the name of a variable; use letters, digits and `_`"))
}
