//! Takes demangled names apart, and writes them in a form that no compiler version changes.

use super::std_internals::{self, DEFAULT_TYPE_ARGUMENTS, STANDARD_CRATES};

/// The deepest nesting that is taken apart. Anything deeper stays as it is, so that no name can
/// overflow the stack.
const DEEPEST: usize = 200;

/// What stands for the part of a name or a path that is left out.
pub const OMITTED: &str = "…";

/// Splits a text at each `separator` that is outside all brackets.
pub fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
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

/// Splits a name such as `HashMap<K, V>` into `HashMap` and its type arguments.
pub fn arguments(name: &str) -> (&str, Vec<&str>) {
    match name.strip_suffix('>').and_then(|open| open.split_once('<')) {
        Some((base, list)) => (base, split(list, ",").into_iter().map(str::trim).collect()),
        None => (name, Vec::new()),
    }
}

/// Whether a path begins with one of the standard library's crates.
pub fn is_standard(path: &str) -> bool {
    path.split_once("::").is_some_and(|(first, _)| STANDARD_CRATES.contains(&first))
}

pub fn last_segment(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or(path)
}

/// Returns a function's path without type arguments, parameters or closures, and with a method
/// under its type. Both of Rust's mangling schemes give the same result.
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
        if let Some(header) = bracketed.and_then(|inside| inside.strip_prefix("impl ")) {
            // This is `<impl Type>` or `<impl Trait for Type>`.
            let parts = split(header, " for ");
            let trait_name = if parts.len() > 1 { Some(parts[0]) } else { None };
            path = vec![method_prefix(depth, parts[parts.len() - 1], trait_name)];
        } else if let Some(inside) = bracketed
            && index == 0
        {
            // This is `<Type>` or `<Type as Trait>`.
            let parts = split(inside, " as ");
            path = vec![method_prefix(depth, parts[0], parts.get(1).copied())];
        } else {
            path.push(plain_segment(segment).to_owned());
        }
    }
    path.retain(|segment| !segment.is_empty());
    if path.is_empty() { name.to_owned() } else { path.join("::") }
}

/// Cuts the type arguments and parameters from a segment of a path. Nothing is left of a closure.
fn plain_segment(segment: &str) -> &str {
    if segment.starts_with("operator") {
        return &segment[..segment.rfind('(').unwrap_or(segment.len())];
    }
    // GCC's specialised copies are `name.isra.0` and the like.
    segment.split(['<', '(', '{', '[', '.']).next().unwrap_or_default().trim()
}

/// Returns the name that its author gave to a static or a thread-local, from that of its storage.
pub fn variable(name: &str) -> String {
    std_internals::without_storage_suffix(&plain_function(name), name).to_owned()
}

/// Cuts off the return type that the name of a C++ template begins with.
fn without_return_type(name: &str) -> &str {
    let words = split(name, " ");
    match words.iter().position(|word| word.ends_with(')')) {
        Some(index) if !name.contains("operator") => words[index],
        _ => name,
    }
}

/// Returns the path that a method is listed under. That is its type or, if the type is generic or
/// std's, the user's trait.
fn method_prefix(depth: usize, self_type: &str, trait_name: Option<&str>) -> String {
    let self_type = self_type.trim_start_matches(['&', '*']).trim_start_matches("mut ");
    let self_type = self_type.trim_start_matches("dyn ");
    let users_trait = trait_name.filter(|name| !is_standard(name));
    if self_type.starts_with('[') && users_trait.is_none() {
        return "slice".to_owned();
    }
    let plain = plain_type(depth, self_type);
    let is_nominal = self_type.starts_with(|first: char| first.is_alphabetic() || first == '<')
        && plain.contains("::");
    match users_trait {
        Some(name) if !is_nominal || is_standard(self_type) => plain_type(depth, name),
        _ => plain,
    }
}

/// Cuts the type arguments from the path of a type or a trait.
fn plain_type(depth: usize, path: &str) -> String {
    let Some((start, _)) = path.split_once('<') else { return path.to_owned() };
    // A type that is declared within a method has that method's path.
    let is_within_method = (start.is_empty() || start.ends_with("::")) && path.contains(">::");
    if is_within_method { plain_function_at(depth + 1, path) } else { start.to_owned() }
}

/// Writes a type as people do: std's types without their paths, and without default arguments or
/// the numbers that the compiler gives to closures and `impl` blocks.
pub fn simple_type(name: &str) -> String {
    simple_type_at(0, name)
}

fn simple_type_at(depth: usize, name: &str) -> String {
    if depth > DEEPEST {
        return name.to_owned();
    }
    let mut simple = String::new();
    let mut rest = name;
    while let Some((between, path, after)) = next_path(rest) {
        simple += between;
        simple += &simple_path(path);
        rest = after;
        if let Some((arguments, after)) = leading_arguments(rest) {
            // A closure's arguments are those of the function around it.
            if !path.ends_with('}') {
                simple += &format!("<{}>", simple_arguments(depth, arguments));
            }
            rest = after;
        }
    }
    simple + rest
}

/// Simplifies a list of type arguments, and leaves out the defaults at its end.
fn simple_arguments(depth: usize, list: &str) -> String {
    let is_default = |argument: &str| {
        !argument.contains('<') && DEFAULT_TYPE_ARGUMENTS.iter().any(|end| argument.ends_with(end))
    };
    let arguments = split(list, ",");
    let last = arguments.iter().rposition(|argument| !is_default(argument)).unwrap_or(0);
    let simple =
        arguments[..=last].iter().map(|argument| simple_type_at(depth + 1, argument.trim()));
    Vec::from_iter(simple).join(", ")
}

/// Splits a text into what comes before its first path, that path, and what comes after it.
pub fn next_path(text: &str) -> Option<(&str, &str, &str)> {
    let is_in_path = |character: char| character.is_alphanumeric() || "_:{}#".contains(character);
    let start = text.find(is_in_path)?;
    let end = text[start..].find(|character| !is_in_path(character));
    let end = end.map_or(text.len(), |length| start + length);
    Some((&text[..start], &text[start..end], &text[end..]))
}

/// Splits a text that begins with `<…>` into what is inside those brackets, and what follows them.
pub fn leading_arguments(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('<')?;
    let mut depth = 0;
    for (index, character) in inside.char_indices() {
        match character {
            '<' => depth += 1,
            '>' if inside[..index].ends_with('-') => {}
            '>' if depth == 0 => return Some((&inside[..index], &inside[index + 1..])),
            '>' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn simple_path(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split("::") {
        if segment.starts_with("{closure") {
            segments.push("{closure}");
        } else if segment.starts_with("{async") || segment.starts_with("{coroutine") {
            segments.push("{async}");
        } else if !segment.starts_with("{impl#") {
            segments.push(segment);
        }
    }
    segments.dedup_by(|next, before| next.starts_with('{') && next == before);
    let first = if is_standard(path) { segments.len().saturating_sub(1) } else { 0 };
    segments[first..].join("::")
}

/// Leaves the modules out of every path in a name. A method keeps its type, and a closure its
/// function.
pub fn without_modules(name: &str) -> String {
    let (mut short, mut rest) = (String::new(), name);
    while let Some((between, path, after)) = next_path(rest) {
        let segments = Vec::from_iter(path.split("::"));
        let first_type =
            segments.iter().position(|segment| segment.starts_with(char::is_uppercase));
        let last_name = segments.iter().rposition(|segment| !segment.starts_with('{'));
        short += between;
        short += &segments[first_type.or(last_name).unwrap_or(0)..].join("::");
        rest = after;
    }
    short + rest
}

/// Shortens a name to at most `width` characters, by leaving out its deepest type arguments first.
pub fn within(name: &str, width: usize) -> String {
    const DEEPEST_KEPT: usize = 4;
    let fits = |text: &String| text.chars().count() <= width;
    let shallower = (0..DEEPEST_KEPT).rev().map(|depth| down_to(depth, name));
    [name.to_owned()]
        .into_iter()
        .chain(shallower)
        .find(fits)
        .unwrap_or_else(|| String::from_iter(name.chars().take(width.saturating_sub(1))) + OMITTED)
}

/// Keeps so many levels of type arguments.
fn down_to(depth: usize, name: &str) -> String {
    let (mut kept, mut rest) = (String::new(), name);
    while let Some(start) = rest.find('<')
        && let Some((arguments, after)) = leading_arguments(&rest[start..])
    {
        let inside =
            depth.checked_sub(1).map_or(OMITTED.to_owned(), |depth| down_to(depth, arguments));
        kept += &format!("{}<{inside}>", &rest[..start]);
        rest = after;
    }
    kept + rest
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
        for method_type in ["app::de::<impl serde::Load for app::Row>", "<app::Row as serde::Load>"]
        {
            assert_eq!(
                plain_function(&format!("<{method_type}::load::Walker as serde::Visit>::visit")),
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

    #[test]
    fn a_short_name_has_no_modules_and_fewer_arguments() {
        assert_eq!(without_modules("HashMap<u64, app::store::Row>"), "HashMap<u64, Row>");
        assert_eq!(without_modules("app::audit::Audit::begin"), "Audit::begin");
        assert_eq!(without_modules("Box<app::serve::{async}>"), "Box<serve::{async}>");
        let name = "Map<u8, Vec<Option<String>>>";
        let widths = [28, 27, 16, 8, 5].map(|width| within(name, width));
        assert_eq!(widths, [name, "Map<u8, Vec<Option<…>>>", "Map<u8, Vec<…>>", "Map<…>", "Map<…"]);
    }
}
