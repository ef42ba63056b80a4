//! Validates the names of a loop's variables, and the patterns that capture variables from output.

use regex::{Regex, RegexBuilder};

use crate::judge::rules::regex_complaint;

/// Compiles a pattern for a process's output, in which `^` and `$` match at each line.
pub fn output_pattern(text: &str) -> Result<Regex, String> {
    let pattern = RegexBuilder::new(text)
        .multi_line(true)
        .crlf(true)
        .build()
        .map_err(|error| regex_complaint(&error))?;
    for name in pattern.capture_names().flatten() {
        require_variable_name(name)?;
    }
    Ok(pattern)
}

/// Refuses a name that a shell would not take for a variable.
pub fn require_variable_name(name: &str) -> Result<(), String> {
    let is_plain =
        name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return Ok(());
    }
    Err(format!("`{name}` cannot be the name of a variable; use letters, digits and `_`"))
}
