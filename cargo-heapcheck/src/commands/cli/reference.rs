//! Writes the tables of `docs/commands.md` from the definition of the command line.

use std::fmt::Write;

use clap::{Arg, Command};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const MARK: &str = "<!-- The rest is generated: `HEAPCHECK_REWRITE_DOCS=1 cargo test -p cargo-heapcheck --lib reference` -->\n";

/// Each subcommand that does something itself, with the words that lead to it.
fn jobs(parent: &Command) -> Vec<(String, &Command)> {
    let mut found = Vec::new();
    for job in parent.get_subcommands().filter(|job| job.get_name() != "help") {
        let name = job.get_name();
        found.extend(jobs(job).into_iter().map(|(rest, job)| (format!("{name} {rest}"), job)));
        found.extend((!job.has_subcommands()).then(|| (name.to_owned(), job)));
    }
    found
}

fn spelling(argument: &Arg) -> String {
    let value = argument.get_value_names().map(|names| names.join(" "));
    let value = value.filter(|_| argument.get_action().takes_values());
    if argument.is_positional() {
        let dashes = if argument.is_last_set() { "-- " } else { "" };
        let is_list = matches!(argument.get_action(), clap::ArgAction::Append);
        let text = format!("{dashes}{}{}", value.unwrap(), if is_list { "…" } else { "" });
        return if argument.is_required_set() { text } else { format!("[{text}]") };
    }
    let is_optional = argument.get_num_args().is_some_and(|it| it.min_values() == 0);
    let value = value.map(|it| if is_optional { format!(" [{it}]") } else { format!(" {it}") });
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let names = short.into_iter().chain(argument.get_long().map(|name| format!("--{name}")));
    Vec::from_iter(names).join(", ") + &value.unwrap_or_default()
}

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
    text.extend(argument.get_env().map(|name| format!(" [env: `{}`]", name.display())));
    text
}

fn row(spelling: &str, meaning: &str) -> String {
    format!("| `{}` | {} |\n", spelling.replace('|', "\\|"), meaning.replace('|', "\\|"))
}

/// Adds `value` to the list under `key`. Keys stay in the order in which they first came.
fn file_under<K: PartialEq, V>(lists: &mut Vec<(K, Vec<V>)>, key: K, value: V) {
    match lists.iter_mut().find(|(known, _)| *known == key) {
        Some((_, list)) => list.push(value),
        None => lists.push((key, vec![value])),
    }
}

/// A table of the subcommands, and one for each set of them that has arguments in common.
fn tables() -> String {
    let mut definition = super::definition();
    definition.build();
    let mut text = "\n## Subcommands\n\n| Subcommand | Job |\n|---|---|\n".to_owned();
    let (mut owners, mut sections) = (Vec::new(), Vec::new());
    for (name, job) in jobs(&definition) {
        let usage = [name.clone()].into_iter().chain(job.get_positionals().map(spelling));
        text += &row(&Vec::from_iter(usage).join(" "), &job.get_about().unwrap().to_string());
        for argument in job.get_arguments().filter(|argument| argument.get_id() != "help") {
            let row = row(&spelling(argument), &meaning(argument));
            file_under(&mut owners, row, format!("`{name}`"));
        }
    }
    owners.into_iter().for_each(|(row, names)| file_under(&mut sections, names, row));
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
