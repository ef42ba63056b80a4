//! Holds the command lines and the configurations that the manual shows to the real parsers.

use std::ffi::OsString;
use std::path::Path;

use clap::error::ErrorKind;
use regex::Regex;

use crate::plan::config::tests::parse as parse_config;

/// Returns the first group of each match in all pages.
fn find_all(pattern: &str) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain([root.join("README.md")]).filter(|path| path.extension().unwrap() == "md");
    let text = String::from_iter(pages.map(|path| std::fs::read_to_string(path).unwrap()));
    let pattern = Regex::new(pattern).unwrap();
    let found = Vec::from_iter(pattern.captures_iter(&text).map(|found| found[1].to_owned()));
    assert!(!found.is_empty(), "{pattern}");
    found
}

#[test]
fn each_command_line_is_accepted() {
    let blocks = find_all(r"```sh\n((?s:.*?))```").concat().replace("\\\n", "");
    let in_blocks = blocks.lines().filter_map(|line| line.strip_prefix("cargo heapcheck"));
    // A command in a sentence may name only a subcommand, or have placeholders in capitals.
    let in_sentences = find_all(r"`cargo heapcheck( [a-z0-9 ./-]+)`");
    let whole = in_blocks.map(|line| (line, true));
    for (line, is_whole) in whole.chain(in_sentences.iter().map(|line| (line.as_str(), false))) {
        let line = line.replace("$(pidof server)", "4242");
        let words = shlex::split(&format!("cargo-heapcheck {line}")).unwrap();
        let words = words.into_iter().take_while(|word| word != ">").map(OsString::from);
        if let Err(error) = super::parse(words.collect()) {
            let is_short = matches!(
                error.kind(),
                ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            );
            assert!(is_short && !is_whole, "cargo heapcheck{line}\n{error}");
        }
    }
}

#[test]
fn each_configuration_is_accepted() {
    for text in find_all(r"```toml\n((?s:.*?))```") {
        // The first is from a Cargo.toml, and the second needs the files that it names.
        if let Err(error) = parse_config(&text)
            && !text.contains("[dev-dependencies]")
            && !(text.contains("[import]") && error.to_string().contains("cannot read"))
        {
            panic!("{text}\n{error}");
        }
    }
}
