//! Reads lines and reports mistakes, for the readers of other tools' files.

/// The functions that other tools have as a stack's innermost frame.
pub const ALLOCATION_FUNCTIONS: [&str; 21] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "_Znwm",
    "_Znam",
    "_ZnwmRKSt9nothrow_t",
    "_ZnamRKSt9nothrow_t",
    "_ZnwmSt11align_val_t",
    "_ZnamSt11align_val_t",
    "_ZnwmSt11align_val_tRKSt9nothrow_t",
    "_ZnamSt11align_val_tRKSt9nothrow_t",
    "__builtin_new",
    "__builtin_vec_new",
    "operator new",
    "operator new[]",
];

/// Whether a name, with or without parameters, is among [`ALLOCATION_FUNCTIONS`].
pub fn is_allocation_function(name: &str) -> bool {
    ALLOCATION_FUNCTIONS.contains(&name.split('(').next().unwrap_or(name))
}

/// What is wrong with an imported file, and where.
#[derive(Debug)]
pub struct Mistake {
    pub offset: usize,
    /// What is wrong. A second line, if there is one, says what to do about it.
    pub message: String,
}

impl Mistake {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// Returns the cause in an error of the regex crate.
///
/// That crate's message draws the pattern over several lines; the last one has the cause.
pub fn regex_complaint(error: &regex::Error) -> String {
    let message = error.to_string();
    let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("this is not a regular expression: {cause}")
}

/// Returns the trimmed lines of a text, each with the offset of its first character.
pub fn lines_with_offsets(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |start, line| {
        let offset = *start + line.len() - line.trim_start().len();
        *start += line.len();
        Some((offset, line.trim()))
    })
}
