//! Reads `[[type]]`, `[[allow]]` and the files of `[import]`.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::budgets::with_budgets;
use super::located::Located;
use super::values::BlockCount;
use crate::judge::rules::{
    ANY_FRAMES, AllowEntry, Imports, Mistake, Rules, TypeEntry, suppressions,
};
use crate::model::units::Bytes;
use crate::plan::source::Source;

/// The patterns of a `stack` key, one for each frame.
type Frames = Located<Vec<Located<String>>>;

with_budgets! {
    /// A name for the blocks of a stack, or budgets for a type.
    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "type"))]
    #[serde(deny_unknown_fields, expecting = "a [[type]] entry")]
    pub struct TypeKeys {
        /// The type's name. Without `stack`, a pattern for inferred types, such as
        /// "Vec<app::Token>".
        name: Located<String>,
        /// Functions, innermost first, with `*` for any text within a name and "..." for any
        /// frames.
        #[cfg_attr(test, schemars(length(min = 1)))]
        stack: Option<Frames>,
    }
}

/// Growth that is known and accepted.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "allow"))]
#[cfg_attr(test, schemars(extend(
    "required" = ["reason"],
    "anyOf" = [{ "required": ["stack"] }, { "required": ["type"] }]
)))]
#[serde(deny_unknown_fields, expecting = "an [[allow]] entry")]
pub struct AllowKeys {
    /// Functions, innermost first, with `*` for any text within a name and "..." for any frames.
    #[cfg_attr(test, schemars(length(min = 1)))]
    stack: Option<Frames>,
    /// The type whose growth is accepted, with `*` for any text.
    r#type: Option<Located<String>>,
    /// Why it is accepted. Reports show this.
    reason: Option<String>,
}

/// Rules from elsewhere. Paths start at this file's folder.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "import"))]
#[serde(default, deny_unknown_fields, expecting = "an [import] table")]
pub struct ImportKeys {
    /// Files in the format of Mozilla's types.dat.
    types: Vec<Located<String>>,
    /// LeakSanitizer's or valgrind's suppression files.
    suppressions: Vec<Located<String>>,
    /// Ready declarations of a library's resources.
    #[cfg_attr(test, schemars(extend("items" = { "enum": super::resources::PRESETS.map(|(name, _)| name) })))]
    pub resources: Vec<Located<String>>,
}

pub fn read(
    source: &Source,
    types: &[Located<TypeKeys>],
    allows: &[Located<AllowKeys>],
    import: &ImportKeys,
) -> Result<Rules> {
    let types = types.iter().map(|entry| type_entry(source, entry)).collect::<Result<_>>()?;
    let allows = allows.iter().map(|entry| allow_entry(source, entry)).collect::<Result<_>>()?;
    Ok(Rules::new(types, allows, imports(source, import)?))
}

fn type_entry(source: &Source, entry: &Located<TypeKeys>) -> Result<TypeEntry> {
    let (offset, keys) = (entry.offset, &entry.value);
    let stack = stack(source, keys.stack.as_ref())?;
    let budgets = keys.budgets(source);
    if stack.is_empty() && budgets.is_empty() {
        let message = "this entry has no effect\n\
                       add a `stack` to name blocks, or a budget such as `live = \"1 MiB\"`";
        return Err(source.error(offset, message));
    }
    let place = source.place(keys.name.offset);
    Ok(TypeEntry { name: type_name(source, &keys.name)?, stack, budgets, place })
}

fn allow_entry(source: &Source, entry: &Located<AllowKeys>) -> Result<AllowEntry> {
    let (offset, keys) = (entry.offset, &entry.value);
    let stack = stack(source, keys.stack.as_ref())?;
    let type_name = keys.r#type.as_ref().map(|name| type_name(source, name)).transpose()?;
    if stack.is_empty() && type_name.is_none() {
        let message = "this entry does not say what it allows\n\
                       add `stack = [\"FUNCTION\"]` or `type = \"NAME\"`";
        return Err(source.error(offset, message));
    }
    let Some(reason) = keys.reason.clone().filter(|reason| !reason.trim().is_empty()) else {
        let message = "this entry gives no reason\n\
                       add `reason = \"…\"`, for whoever reads it next";
        return Err(source.error(offset, message));
    };
    Ok(AllowEntry { stack, type_name, reason, place: source.place(offset) })
}

fn type_name(source: &Source, name: &Located<String>) -> Result<String> {
    let text = name.value.trim();
    if text.is_empty() {
        let message = "the type's name is empty\n\
                       write it as a report shows it, such as \"Vec<app::Token>\"";
        return Err(source.error(name.offset, message));
    }
    Ok(text.to_owned())
}

/// Validates a `stack` key. Without the key, the result is empty.
fn stack(source: &Source, frames: Option<&Frames>) -> Result<Vec<String>> {
    let Some(frames) = frames else { return Ok(Vec::new()) };
    let pattern: Vec<String> =
        frames.value.iter().map(|pattern| frame(source, pattern)).collect::<Result<_>>()?;
    if pattern.iter().all(|frame| frame == ANY_FRAMES) {
        let message = "this stack names no function\n\
                       list functions, innermost first, as in `[\"app::open\", \"...\", \"app::serve*\"]`";
        return Err(source.error(frames.offset, message));
    }
    Ok(pattern)
}

/// Validates the pattern for one frame, and returns it trimmed.
fn frame(source: &Source, pattern: &Located<String>) -> Result<String> {
    let text = pattern.value.trim();
    let is_dots =
        !text.is_empty() && text.chars().all(|character| character == '.' || character == '…');
    if is_dots && text != ANY_FRAMES {
        let message = format!("`{text}` is not a function\ndid you mean `{ANY_FRAMES}`?");
        return Err(source.error(pattern.offset, &message));
    }
    let fault = if text.is_empty() {
        "the pattern is empty".to_owned()
    } else if let Some(syntax) = regex_syntax(text) {
        format!("`{syntax}` has no meaning in a pattern")
    } else if let Some(bracket) = unclosed_bracket(text) {
        format!("`{bracket}` is not closed")
    } else {
        return Ok(text.to_owned());
    };
    let help = format!("`*` stands for any text within a name, and `{ANY_FRAMES}` for any frames");
    Err(source.error(pattern.offset, &format!("{fault}\n{help}")))
}

/// Returns a sign that the pattern was written as a regular expression.
fn regex_syntax(pattern: &str) -> Option<&'static str> {
    // The name of a C++ operator can have these characters.
    if !pattern.contains("operator")
        && let Some(syntax) =
            ["^", "\\", ".*", "|"].into_iter().find(|syntax| pattern.contains(syntax))
    {
        return Some(syntax);
    }
    pattern.ends_with('$').then_some("$")
}

/// Returns a bracket that the pattern opens more often than it closes.
fn unclosed_bracket(pattern: &str) -> Option<char> {
    // A final `*` can match the closing bracket, and a C++ operator needs none.
    if pattern.ends_with('*') || pattern.contains("operator") {
        return None;
    }
    for (opening, closing) in [('<', '>'), ('(', ')'), ('[', ']'), ('{', '}')] {
        if pattern.matches(opening).count() > pattern.matches(closing).count() {
            return Some(opening);
        }
    }
    None
}

/// Reads the files of types and of suppressions that `[import]` names.
fn imports(source: &Source, import: &ImportKeys) -> Result<Imports> {
    let open = |name: &Located<String>| {
        let path = source.path.parent().unwrap_or(Path::new("")).join(&name.value);
        Source::read_leniently(&path).map_err(|error| {
            source.error(name.offset, &format!("{error}\npaths here start at this file's folder"))
        })
    };
    let mut imports = Imports::default();
    for name in &import.types {
        let file = open(name)?;
        imports.types.read(&file.text).map_err(|mistake| error_in(&file, &mistake))?;
    }
    for name in &import.suppressions {
        let file = open(name)?;
        for suppression in
            suppressions::read(&file.text).map_err(|mistake| error_in(&file, &mistake))?
        {
            let place = file.place(suppression.offset);
            let reason = format!("suppressed by `{}` at {place}", suppression.name);
            imports.suppressions.push((suppression, reason));
        }
    }
    Ok(imports)
}

fn error_in(file: &Source, mistake: &Mistake) -> anyhow::Error {
    file.error(mistake.offset, &mistake.message)
}
