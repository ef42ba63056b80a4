//! Our stacks are those of the `backtrace` crate, which unwinds with libgcc.

use crate::command::{in_crates, list, sites, text};

fn compare(flags: &str) {
    let outcome = in_crates(&format!("run -p stacks --bin stacks {flags}")).exits(0);
    assert_eq!(outcome.stdout.lines().count(), 259);
    for line in outcome.stdout.lines() {
        let (size, theirs) = line.split_once('\t').unwrap();
        let is_it = |site: &&serde_json::Value| {
            site["live"]["bytes"] == size.parse::<u64>().unwrap() && site["live"]["blocks"] == 1
        };
        let stack = list(&sites(&outcome.checks()[0]).find(is_it).unwrap()["stack"]);
        let callers = stack.iter().skip_while(|frame| frame["function"] != "stacks::leak").skip(1);
        // From the C library on, names depend on whether its debug info is installed.
        let ours = callers.take_while(|frame| frame["module"] == "stacks");
        let ours: Vec<String> = ours
            .map(|frame| {
                format!("{}:{}", text(&frame["function"]), frame["line"].as_u64().unwrap_or(0))
            })
            .collect();
        let theirs: Vec<&str> = theirs.split('\t').collect();
        assert_eq!(ours, theirs[..ours.len()], "the block of {size} bytes");
        let outermost = ours.last().unwrap();
        assert!(outermost == "main:0" || outermost.contains("thread_start"), "{ours:?}");
    }
}

#[test]
fn in_debug_code() {
    compare("");
}

#[test]
fn in_optimised_code() {
    compare("--release");
}
