//! Writes the tables of `docs/commands.md` from the definition of the command line.

use std::fmt::Write;

use clap::{Arg, Command};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const MARK: &str = "<!-- The rest is generated: `HEAPCHECK_REWRITE_DOCS=1 cargo test -p cargo-heapcheck --lib reference` -->\n";

/// Returns each subcommand that has none below it, with the words that lead to it.
fn leaf_subcommands(parent: &Command) -> Vec<(String, &Command)> {
    let mut found = Vec::new();
    for subcommand in parent.get_subcommands().filter(|subcommand| subcommand.get_name() != "help")
    {
        let name = subcommand.get_name();
        if !subcommand.has_subcommands() {
            found.push((name.to_owned(), subcommand));
        }
        for (rest, leaf) in leaf_subcommands(subcommand) {
            found.push((format!("{name} {rest}"), leaf));
        }
    }
    found
}

/// Returns how an argument is written, such as `-p, --package SPEC`.
fn spelling(argument: &Arg) -> String {
    let value = argument.get_value_names().unwrap_or_default().join(" ");
    if argument.is_positional() {
        let dashes = if argument.is_last_set() { "-- " } else { "" };
        let is_list = matches!(argument.get_action(), clap::ArgAction::Append);
        let text = format!("{dashes}{value}{}", if is_list { "…" } else { "" });
        return if argument.is_required_set() { text } else { format!("[{text}]") };
    }
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let long = argument.get_long().map(|name| format!("--{name}"));
    let names = Vec::from_iter(short.into_iter().chain(long)).join(", ");
    if !argument.get_action().takes_values() {
        names
    } else if argument.get_num_args().is_some_and(|range| range.min_values() == 0) {
        format!("{names} [{value}]")
    } else {
        format!("{names} {value}")
    }
}

/// Returns an argument's help, with its possible values, default and environment variable.
fn meaning(argument: &Arg) -> String {
    let mut text = argument.get_help().expect("every argument has help").to_string();
    if argument.get_action().takes_values() {
        let words = argument.get_possible_values();
        let words = Vec::from_iter(words.iter().map(|word| format!("`{}`", word.get_name())));
        if !words.is_empty() && !argument.is_hide_possible_values_set() {
            write!(text, " ({})", words.join(", ")).unwrap();
        }
        for value in argument.get_default_values() {
            write!(text, " [default: {}]", value.display()).unwrap();
        }
    }
    if let Some(name) = argument.get_env() {
        write!(text, " [env: `{}`]", name.display()).unwrap();
    }
    text
}

fn row(spelling: &str, meaning: &str) -> String {
    format!("| `{}` | {} |\n", spelling.replace('|', "\\|"), meaning.replace('|', "\\|"))
}

/// Adds `value` to the list under `key`. Keys stay in the order in which they first came.
fn push_grouped<K: PartialEq, V>(lists: &mut Vec<(K, Vec<V>)>, key: K, value: V) {
    match lists.iter_mut().find(|(known, _)| *known == key) {
        Some((_, list)) => list.push(value),
        None => lists.push((key, vec![value])),
    }
}

/// Returns a table of the subcommands, and one for each set of them that has arguments in common.
fn tables() -> String {
    let mut definition = super::definition();
    definition.build();
    let mut text = "\n## Subcommands\n\n| Subcommand | Job |\n|---|---|\n".to_owned();
    let mut subcommands_by_row = Vec::new();
    for (name, subcommand) in leaf_subcommands(&definition) {
        let usage = [name.clone()].into_iter().chain(subcommand.get_positionals().map(spelling));
        text +=
            &row(&Vec::from_iter(usage).join(" "), &subcommand.get_about().unwrap().to_string());
        for argument in subcommand.get_arguments().filter(|argument| argument.get_id() != "help") {
            let row = row(&spelling(argument), &meaning(argument));
            push_grouped(&mut subcommands_by_row, row, format!("`{name}`"));
        }
    }
    let mut sections = Vec::new();
    for (row, names) in subcommands_by_row {
        push_grouped(&mut sections, names, row);
    }
    text += "\n## Arguments and flags\n";
    for (names, rows) in sections {
        write!(text, "\n| Of {} | |\n|---|---|\n{}", names.join(", "), rows.concat()).unwrap();
    }
    text
}

#[test]
fn the_page_has_every_subcommand_and_flag() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let fresh = [page.split_once(MARK).unwrap().0, MARK, &tables()].concat();
    if std::env::var_os("HEAPCHECK_REWRITE_DOCS").is_some() {
        return std::fs::write(PAGE, fresh).unwrap();
    }
    let diff = similar::TextDiff::from_lines(&page, &fresh).unified_diff().to_string();
    assert!(page == fresh, "docs/commands.md is out of date\n{MARK}{diff}");
}
