//! Reads `[[type]]`, `[[allow]]` and the files of `[import]`.

use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;

use super::values::Count;
use super::{BudgetKeys, with_budgets};
use crate::judge::rules::{
    ANY_FRAMES, AllowEntry, Imports, Mistake, Rules, TypeEntry, suppressions,
};
use crate::model::units::Bytes;
use crate::plan::source::Source;

type Frames = Spanned<Vec<Spanned<String>>>;

with_budgets! {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a [[type]] entry")]
    pub struct Type {
        name: Spanned<String>,
        stack: Option<Frames>,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[allow]] entry")]
pub struct Allow {
    stack: Option<Frames>,
    r#type: Option<Spanned<String>>,
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [import] table")]
pub struct Import {
    types: Vec<Spanned<String>>,
    suppressions: Vec<Spanned<String>>,
    pub resources: Vec<Spanned<String>>,
}

pub fn read(
    source: &Source,
    types: &[Spanned<Type>],
    allows: &[Spanned<Allow>],
    import: &Import,
) -> Result<Rules> {
    let types = types.iter().map(|entry| type_entry(source, entry)).collect::<Result<_>>()?;
    let allows = allows.iter().map(|entry| allow_entry(source, entry)).collect::<Result<_>>()?;
    Ok(Rules::new(types, allows, imports(source, import)?))
}

fn type_entry(source: &Source, entry: &Spanned<Type>) -> Result<TypeEntry> {
    let (start, entry) = (entry.span().start, entry.get_ref());
    let (stack, budgets) = (stack(source, entry.stack.as_ref())?, entry.budgets(source));
    if stack.is_empty() && budgets.is_empty() {
        return Err(source.error(start, "this entry has no effect\nadd a `stack` to name blocks, or a budget such as `live = \"1 MiB\"`"));
    }
    let place = source.place(entry.name.span().start);
    Ok(TypeEntry { name: type_name(source, &entry.name)?, stack, budgets, place })
}

fn allow_entry(source: &Source, entry: &Spanned<Allow>) -> Result<AllowEntry> {
    let (start, entry) = (entry.span().start, entry.get_ref());
    let stack = stack(source, entry.stack.as_ref())?;
    let type_name = entry.r#type.as_ref().map(|name| type_name(source, name)).transpose()?;
    if stack.is_empty() && type_name.is_none() {
        return Err(source.error(start, "this entry does not say what it allows\nadd `stack = [\"FUNCTION\"]` or `type = \"NAME\"`"));
    }
    let Some(reason) = entry.reason.clone().filter(|reason| !reason.trim().is_empty()) else {
        return Err(source.error(
            start,
            "this entry gives no reason\nadd `reason = \"…\"`, for whoever reads it next",
        ));
    };
    Ok(AllowEntry { stack, type_name, reason, place: source.place(start) })
}

fn type_name(source: &Source, name: &Spanned<String>) -> Result<String> {
    let text = name.get_ref().trim();
    if text.is_empty() {
        return Err(source.error(
            name.span().start,
            "the type's name is empty\nwrite it as a report shows it, such as \"Vec<app::Token>\"",
        ));
    }
    Ok(text.to_owned())
}

fn stack(source: &Source, frames: Option<&Frames>) -> Result<Vec<String>> {
    let Some(frames) = frames else { return Ok(Vec::new()) };
    let pattern: Vec<String> =
        frames.get_ref().iter().map(|it| frame(source, it)).collect::<Result<_>>()?;
    if pattern.iter().all(|frame| frame == ANY_FRAMES) {
        return Err(source.error(frames.span().start, "this stack names no function\nlist functions, innermost first, as in `[\"app::open\", \"...\", \"app::serve*\"]`"));
    }
    Ok(pattern)
}

fn frame(source: &Source, pattern: &Spanned<String>) -> Result<String> {
    let text = pattern.get_ref().trim();
    let is_operator = text.contains("operator");
    let foreign =
        ["^", "\\", ".*", "|"].into_iter().find(|sign| text.contains(sign) && !is_operator);
    let is_unbalanced = |pair: &&[char; 2]| {
        text.matches(pair[0]).count() > text.matches(pair[1]).count()
            && !text.ends_with('*')
            && !is_operator
    };
    let fault = match foreign.or(text.ends_with('$').then_some("$")) {
        _ if text.is_empty() => "the pattern is empty".to_owned(),
        _ if text != ANY_FRAMES && text.chars().all(|it| it == '.' || it == '…') => {
            return Err(source.error(
                pattern.span().start,
                &format!("`{text}` is not a function\ndid you mean `{ANY_FRAMES}`?"),
            ));
        }
        Some(sign) => format!("`{sign}` has no meaning in a pattern"),
        None => match [['<', '>'], ['(', ')'], ['[', ']'], ['{', '}']].iter().find(is_unbalanced) {
            Some([opening, _]) => format!("`{opening}` is not closed"),
            None => return Ok(text.to_owned()),
        },
    };
    Err(source.error(
        pattern.span().start,
        &format!(
            "{fault}\n`*` stands for any text within a name, and `{ANY_FRAMES}` for any frames"
        ),
    ))
}

fn imports(source: &Source, import: &Import) -> Result<Imports> {
    let open = |name: &Spanned<String>| {
        let path = source.path.parent().unwrap_or(Path::new("")).join(name.get_ref());
        Source::read_leniently(&path).map_err(|error| {
            source.error(
                name.span().start,
                &format!("{error}\npaths here start at this file's folder"),
            )
        })
    };
    let mut imports = Imports::default();
    for name in &import.types {
        let file = open(name)?;
        imports.types.read(&file.text).map_err(|mistake| placed(&file, &mistake))?;
    }
    for name in &import.suppressions {
        let file = open(name)?;
        for suppression in
            suppressions::read(&file.text).map_err(|mistake| placed(&file, &mistake))?
        {
            let place = file.place(suppression.offset);
            let reason = format!("suppressed by `{}` at {place}", suppression.name);
            imports.suppressions.push((suppression, reason));
        }
    }
    Ok(imports)
}

fn placed(file: &Source, mistake: &Mistake) -> anyhow::Error {
    file.error(mistake.offset, &mistake.message)
}
