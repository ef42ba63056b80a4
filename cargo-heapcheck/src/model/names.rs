//! Takes demangled names apart, and writes them in a form that no compiler version changes.

/// Crates whose types every Rust programmer knows by their last name.
const STANDARD: [&str; 4] = ["std", "core", "alloc", "hashbrown"];

/// Type arguments that nobody writes.
const DEFAULT_ARGUMENTS: [&str; 3] = ["::Global", "::RandomState", "::DefaultHashBuilder"];

/// What is nested deeper stays as it is, so that no name can use up the stack.
const DEEPEST: usize = 200;

/// Splits at each `separator` that is outside all brackets.
pub fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (index, character) in text.char_indices() {
        if depth == 0 && index >= start && text[index..].starts_with(separator) {
            parts.push(&text[start..index]);
            start = index + separator.len();
        }
        match character {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..index].ends_with('-') => {}
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

/// `HashMap<K, V>` as `HashMap` and its two arguments.
pub fn arguments(name: &str) -> (&str, Vec<&str>) {
    match name.strip_suffix('>').and_then(|open| open.split_once('<')) {
        Some((base, list)) => (base, split(list, ",").into_iter().map(str::trim).collect()),
        None => (name, Vec::new()),
    }
}

pub fn is_standard(path: &str) -> bool {
    path.split_once("::").is_some_and(|(first, _)| STANDARD.contains(&first))
}

pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// A function's path without type arguments, parameters or closures, and with a method under its
/// type. Both of Rust's mangling schemes give the same.
pub fn plain_function(name: &str) -> String {
    plain_function_at(0, name)
}

fn plain_function_at(depth: usize, name: &str) -> String {
    if depth > DEEPEST {
        return name.to_owned();
    }
    let mut path: Vec<String> = Vec::new();
    for (index, segment) in split(without_return_type(name), "::").into_iter().enumerate() {
        let bracketed = segment.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
        match (bracketed, bracketed.and_then(|inside| inside.strip_prefix("impl "))) {
            (_, Some(header)) => {
                let parts = split(header, " for ");
                path =
                    vec![owner(depth, parts[parts.len() - 1], (parts.len() > 1).then(|| parts[0]))];
            }
            (Some(inside), None) if index == 0 => {
                let parts = split(inside, " as ");
                path = vec![owner(depth, parts[0], parts.get(1).copied())];
            }
            _ if segment.starts_with("operator") => {
                let end = segment.rfind('(').unwrap_or(segment.len());
                path.push(segment[..end].to_owned());
            }
            _ => {
                let bare = segment.split(['<', '(', '{', '[']).next().unwrap_or_default();
                // GCC's specialised copies are `name.isra.0` and the like.
                let bare = bare.split('.').next().unwrap_or_default().trim();
                path.extend((!bare.is_empty()).then(|| bare.to_owned()));
            }
        }
    }
    path.retain(|segment| !segment.is_empty());
    if path.is_empty() { name.to_owned() } else { path.join("::") }
}

/// A static or a thread-local by the name that its author gave it, not by that of its storage.
pub fn variable(name: &str) -> String {
    const STORAGE: [&str; 5] = [
        "::__RUST_STD_INTERNAL_VAL",
        "::__getit::__KEY",
        "::__getit::VAL",
        "::deref::__stability::LAZY",
        "::deref::LAZY",
    ];
    let plain = plain_function(name);
    let older = plain.strip_suffix("::VAL").filter(|_| name.contains("}::VAL"));
    STORAGE
        .iter()
        .find_map(|storage| plain.strip_suffix(storage))
        .or(older)
        .unwrap_or(&plain)
        .to_owned()
}

/// A C++ template's name begins with its return type.
fn without_return_type(name: &str) -> &str {
    let words = split(name, " ");
    match words.iter().position(|word| word.ends_with(')')) {
        Some(index) if !name.contains("operator") => words[index],
        _ => name,
    }
}

/// What a method is filed under: its type, or for a blanket or a foreign type, the user's trait.
fn owner(depth: usize, subject: &str, implemented: Option<&str>) -> String {
    let subject = subject.trim_start_matches(['&', '*']).trim_start_matches("mut ");
    let subject = subject.trim_start_matches("dyn ");
    // A type that is declared within a method has that method's path.
    let base = |path: &str| match path.split('<').next().unwrap_or(path) {
        start
            if start.len() < path.len()
                && (start.is_empty() || start.ends_with("::"))
                && path.contains(">::") =>
        {
            plain_function_at(depth + 1, path)
        }
        start => start.to_owned(),
    };
    if subject.starts_with('[') && implemented.is_none_or(is_standard) {
        return "slice".to_owned();
    }
    let plain = base(subject);
    let is_nominal =
        subject.starts_with(|it: char| it.is_alphabetic() || it == '<') && plain.contains("::");
    match implemented {
        Some(own) if (!is_nominal || is_standard(subject)) && !is_standard(own) => base(own),
        _ => plain,
    }
}

/// A type as people write it: std's without their paths, and without default arguments or the
/// numbers that the compiler gives to closures and `impl` blocks.
pub fn simple_type(name: &str) -> String {
    simple_type_at(0, name)
}

fn simple_type_at(depth: usize, name: &str) -> String {
    if depth > DEEPEST {
        return name.to_owned();
    }
    let (mut simple, mut rest) = (String::new(), name);
    while let Some((between, path, after)) = next_path(rest) {
        simple += between;
        simple += &simple_path(path);
        rest = after;
        if let Some(length) = rest.starts_with('<').then(|| bracketed_length(rest)).flatten() {
            let list = split(&rest[1..length - 1], ",");
            let is_default = |argument: &str| {
                !argument.contains('<')
                    && DEFAULT_ARGUMENTS.iter().any(|end| argument.ends_with(end))
            };
            let kept = list.iter().rposition(|argument| !is_default(argument)).unwrap_or(0);
            if !path.ends_with('}') {
                let list: Vec<String> = list[..=kept]
                    .iter()
                    .map(|argument| simple_type_at(depth + 1, argument.trim()))
                    .collect();
                simple += &format!("<{}>", list.join(", "));
            }
            rest = &rest[length..];
        }
    }
    simple + rest
}

/// The text before the next path, that path, and the text after it.
pub fn next_path(text: &str) -> Option<(&str, &str, &str)> {
    let is_in_path = |character: char| character.is_alphanumeric() || "_:{}#".contains(character);
    let start = text.find(is_in_path)?;
    let end = text[start..].find(|character| !is_in_path(character));
    let end = end.map_or(text.len(), |length| start + length);
    Some((&text[..start], &text[start..end], &text[end..]))
}

/// The length of the `<…>` that `text` begins with.
fn bracketed_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closing = text.char_indices().find(|&(index, character)| {
        depth += i32::from(character == '<');
        depth -= i32::from(character == '>' && !text[..index].ends_with('-'));
        depth == 0
    });
    closing.map(|(index, _)| index + 1)
}

fn simple_path(path: &str) -> String {
    let segments = path.split("::").filter(|segment| !segment.starts_with("{impl#"));
    let mut segments: Vec<&str> = segments
        .map(|segment| match segment {
            _ if segment.starts_with("{closure") => "{closure}",
            _ if segment.starts_with("{async") || segment.starts_with("{coroutine") => "{async}",
            _ => segment,
        })
        .collect();
    segments.dedup_by(|next, before| next.starts_with('{') && next == before);
    let first = if is_standard(path) { segments.len().saturating_sub(1) } else { 0 };
    segments[first..].join("::")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;

    #[test]
    fn both_mangling_schemes_give_one_plain_name() {
        let cases: [(&str, &[&str]); 6] = [
            ("app::parse", &["app::parse::{{closure}}", "app::parse::<u8>::{closure#1}"]),
            ("app::Cache::put", &["app::Cache<K,V>::put", "<app::Cache<u8, fn() -> u8>>::put"]),
            ("app::Row::new", &["app::io::<impl app::Row>::new", "<app::Row>::new::<&str>"]),
            (
                "app::Row::from",
                &[
                    "app::io::<impl core::convert::From<u8> for app::Row>::from",
                    "<app::Row as core::convert::From<u8>>::from",
                ],
            ),
            (
                "app::Pad::pad",
                &[
                    "<T as app::Pad>::pad",
                    "<alloc::string::String as app::Pad>::pad",
                    "<[u8] as app::Pad>::pad",
                ],
            ),
            (
                "ns::Table::add",
                &[
                    "ns::Table::add(char const*, int) const",
                    "std::vector<int> ns::Table::add<int>(int)",
                ],
            ),
        ];
        for (plain, names) in cases {
            for name in names {
                assert_eq!(plain_function(name), plain, "{name}");
            }
        }
        assert_eq!(plain_function("operator new(unsigned long)"), "operator new");
        for owner in ["app::de::<impl serde::Load for app::Row>", "<app::Row as serde::Load>"] {
            assert_eq!(
                plain_function(&format!("<{owner}::load::Walker as serde::Visit>::visit")),
                "app::Row::load::Walker::visit"
            );
        }
        assert_eq!(plain_function("grow.isra.0"), "grow");
    }

    #[test]
    fn variables_have_their_authors_names() {
        for name in [
            "app::NAMES.0",
            "app::NAMES::{{constant}}::{{closure}}::__RUST_STD_INTERNAL_VAL",
            "app::NAMES::{K#0}::{closure#0}::VAL",
            "<app::NAMES as core::ops::deref::Deref>::deref::__stability::LAZY",
        ] {
            assert_eq!(variable(name), "app::NAMES", "{name}");
        }
        assert_eq!(variable("app::VAL"), "app::VAL");
    }

    #[test]
    fn types_are_written_as_people_write_them() {
        let cases = [
            ("alloc::vec::Vec<app::Token, alloc::alloc::Global>", "Vec<app::Token>"),
            (
                "std::collections::hash::map::HashMap<alloc::string::String, (u8, app::Row), std::hash::random::RandomState>",
                "HashMap<String, (u8, app::Row)>",
            ),
            ("Box<bytes::Owned<[u8; 96]>>", "Box<bytes::Owned<[u8; 96]>>"),
            ("Box<app::{impl#3}::run::{closure_env#1}<u8>>", "Box<app::run::{closure}>"),
            (
                "Vec<fn(u8) -> core::option::Option<u8>, alloc::alloc::Global>",
                "Vec<fn(u8) -> Option<u8>>",
            ),
            ("Vec<(dyn core::any::Any + core::marker::Send)>", "Vec<(dyn Any + Send)>"),
            ("Broken<é", "Broken<é"),
        ];
        for (full, simple) in cases {
            assert_eq!(simple_type(full), simple);
        }
    }

    #[test]
    fn deep_nesting_takes_neither_the_stack_nor_for_ever() {
        let method = |depth| format!("{}app::f{}", "<".repeat(depth), ">::f".repeat(depth));
        assert_eq!(plain_function(&method(100)), format!("app::f{}", "::f".repeat(100)));
        assert!(plain_function(&method(DEEPEST + 2)).starts_with("<app::f>::f"));
        let nested = format!("{}std::B{}", "A<".repeat(DEEPEST + 1), ">".repeat(DEEPEST + 1));
        assert_eq!(simple_type(&nested), nested);
    }

    #[test]
    fn any_text_can_be_taken_apart_and_put_together() {
        let samples = [
            "<<app::Row as serde::Load>::load::Walker as serde::Visit>::visit::{closure#0}",
            "app::io::<impl core::convert::From<u8> for &mut [app::Row]>::from",
            "std::vector<int> ns::Table::operator<<(char const*, int) const",
            "alloc::vec::Vec<fn(u8) -> app::{impl#3}::{async_fn_env#0}<é>, alloc::alloc::Global>",
            "app::NAMES::{K#0}::{closure#0}::VAL",
        ];
        mutants(&samples, |name| {
            assert_eq!(split(name, "::").join("::"), name);
            assert!(name.starts_with(arguments(name).0));
            assert_eq!(plain_function(name).is_empty(), name.is_empty());
            assert!(variable(name).len() <= plain_function(name).len());
            assert!(simple_type(name).matches('<').count() <= name.matches('<').count());
        });
    }
}
