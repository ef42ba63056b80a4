//! Rewrites serde's error messages in the terms of a TOML file, with a line of help.

/// How similar a known name must be to an unknown one to be suggested, from 0 to 1.
const LEAST_SIMILARITY: f64 = 0.7;

/// Returns the message for the user, and after a line break the help, if there is any.
pub fn explain(message: &str) -> String {
    if let Some(start) = message.trim().strip_suffix(", expected a sequence") {
        let explanation = if start == "invalid type: map" {
            "there can be several of these\nwrite the header with two brackets, as in [[test]]"
        } else {
            "this must be a list\nput it in brackets, as in [\"a\", \"b\"]"
        };
        return explanation.to_owned();
    }
    if message.starts_with("unknown ")
        && let Some((unknown, expected)) = message.split_once(", expected ")
    {
        return explain_unknown_name(unknown, expected);
    }
    message.trim().replace('\n', "; ")
}

/// Explains the two halves of "unknown field `x`, expected one of `a`, `b`".
fn explain_unknown_name(unknown: &str, expected: &str) -> String {
    let given = quoted_names(unknown).next().unwrap_or_default().to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(name, &given);
    let nearest =
        quoted_names(expected).max_by(|left, right| similarity(left).total_cmp(&similarity(right)));
    let unknown =
        unknown.replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
    match nearest {
        Some(name) if similarity(name) > LEAST_SIMILARITY => {
            format!("{unknown}\ndid you mean `{name}`?")
        }
        _ => format!("{unknown}\nexpected {expected}"),
    }
}

/// Returns the parts of `text` that are between backticks.
fn quoted_names(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}
