//! Takes out of the terminal output what varies between runs, machines and toolchains.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::report::stands_still;
use crate::command::{list, text};

/// Each pattern, with its replacement.
const VARYING_NUMBERS: [(&str, &str); 7] = [
    (r"\d+ calls of `iterate`", "[few] calls of `iterate`"),
    (r"\d+\.\d\ds\b", "[time]"),
    (r"\bpid \d+", "pid [pid]"),
    (r"\bport \d+", "port [port]"),
    (r"' \(\d+\) panicked", "' ([tid]) panicked"),
    (r"(?m)^( += log: | {10}) *[\d.]+ (ns|µs|ms|s) ", "$1[time] "),
    (r"= live: ▁+ (\S+|\S+ \S+) to (\S+|\S+ \S+) in [\d,]+ iterations?", "= live: [flat] $1 to $2"),
];

pub fn hide_varying_numbers(snapshot: &str) -> String {
    static PATTERNS: LazyLock<[(Regex, &str); VARYING_NUMBERS.len()]> = LazyLock::new(|| {
        VARYING_NUMBERS.map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement))
    });
    let mut snapshot = snapshot.to_owned();
    for (pattern, replacement) in PATTERNS.iter() {
        snapshot = pattern.replace_all(&snapshot, *replacement).into_owned();
    }
    snapshot
}

/// Drops cargo's lines, folds the frames that are not the user's, and hides the iterations of the
/// tests that stand still.
pub fn normalise(stderr: &str, report: &Value) -> String {
    let mut lines: Vec<&str> = stderr.lines().collect();
    if let Some(last) = lines.iter().rposition(|line| line.starts_with("    Finished `")) {
        lines.drain(..=last);
    }
    let mut foreign = BTreeSet::new();
    collect_foreign_frames(report, &mut foreign);

    let mut normalised = String::new();
    for line in lines {
        let frame = line.trim_start().trim_start_matches("= stack: ");
        if line.starts_with("    Resident ") {
            normalised += "    Resident [parts]\n";
        } else if !foreign.iter().any(|start| frame.starts_with(start)) {
            normalised += &hide_iterations(line, report);
            normalised += "\n";
        } else if !normalised.ends_with("[frames]\n") {
            normalised += &line[..line.len() - frame.len()];
            normalised += "[frames]\n";
        }
    }
    normalised
}

/// Adds how the terminal's line begins for each frame below `value` that is not the user's.
fn collect_foreign_frames(value: &Value, starts: &mut BTreeSet<String>) {
    if value["origin"].is_string() && value["origin"] != "user" {
        match value["function"].as_str() {
            Some(function) => starts.extend([format!("{function} at "), format!("{function} in ")]),
            None => starts.extend([format!("{}+0x", text(&value["module"]))]),
        }
    }
    let fields = value.as_object().into_iter().flat_map(|object| object.values());
    for child in fields.chain(list(value)) {
        collect_foreign_frames(child, starts);
    }
}

fn hide_iterations(line: &str, report: &Value) -> String {
    static EFFORT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\(\d+ iterations, ").unwrap());
    let is_its_verdict = |check: &Value| line.contains(&format!(" {}: ", text(&check["name"])));
    if list(&report["checks"]).iter().any(|check| is_its_verdict(check) && stands_still(check)) {
        EFFORT.replace(line, "([few] iterations, ").into_owned()
    } else {
        line.to_owned()
    }
}

/// The lines that `after` drops and adds. One that only gains an ending is not listed as dropped.
pub fn changes(before: &str, after: &str) -> String {
    let (before, after) = (hide_varying_numbers(before), hide_varying_numbers(after));
    let mut changes = String::new();
    for change in TextDiff::from_lines(&before, &after).iter_all_changes() {
        let is_listed = match change.tag() {
            ChangeTag::Equal => false,
            ChangeTag::Insert => true,
            ChangeTag::Delete => !after.contains(&format!("{} (", change.value().trim_end())),
        };
        if is_listed {
            changes += &format!("{}{}", change.tag(), change.value());
        }
    }
    changes
}
