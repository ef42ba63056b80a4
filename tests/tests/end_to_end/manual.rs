//! Holds the manual's excerpts of output, and its links, to the real thing.
//!
//! The line above an excerpt is a comment such as `<!-- output in FOLDER: SCRIPT -->`. It may say
//! `in a copy of FOLDER`, and `output, with other figures,` if the numbers differ from run to run.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag};
use regex::Regex;

use crate::command::{PROGRAM, builds, isolated, repository};
use crate::project::Project;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain([repository().join("README.md")]);
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    figures_vary: bool,
    is_copy: bool,
    folder: String,
    script: String,
}

impl Source {
    fn output(&self) -> String {
        let (copy, tools) =
            (self.is_copy.then(|| Project::copy_of(&self.folder)), Project::empty());
        std::os::unix::fs::symlink(PROGRAM, tools.path().join("cargo-heapcheck")).unwrap();
        // Cargo would prefer a command that is installed in its own folder.
        let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
        let script = self.script.replace("cargo heapcheck", "cargo-heapcheck");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut shell = isolated("sh");
        shell.args(["-c", &script]).env("PATH", path).env("PORT", port.to_string());
        match &copy {
            Some(copy) => shell.current_dir(copy.path()),
            None => {
                let name = if self.folder.starts_with("examples") { "examples" } else { "crates" };
                shell
                    .current_dir(repository().join(&self.folder))
                    .env("CARGO_TARGET_DIR", builds(name))
            }
        };
        String::from_utf8(shell.output().unwrap().stderr).unwrap()
    }

    fn comparable(&self, line: &str) -> String {
        static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[▁-█]+| +(0x[0-9a-f]+|[\d,.]+( ?([KMG]i)?B| [mµ]?s)?)").unwrap()
        });
        if self.figures_vary { FIGURE.replace_all(line, "#").into_owned() } else { line.to_owned() }
    }
}

/// Returns the lines of all excerpts, by what they are from.
fn excerpts() -> BTreeMap<Source, Vec<String>> {
    let comment = r"<!-- output(, with other figures,)? in (a copy of )?(\S+): (.*) -->\n";
    let excerpt = Regex::new(&format!(r"(?:{comment})?```text\n((?s:.*?))```")).unwrap();
    let mut excerpts: BTreeMap<Source, Vec<String>> = BTreeMap::new();
    for (path, page) in pages() {
        for found in excerpt.captures_iter(&page) {
            if found.get(3).is_none() {
                let is_output = ["error:", "warning:"].iter().any(|word| found[5].contains(word));
                assert!(
                    !is_output,
                    "{} does not say what this is from:\n{}",
                    path.display(),
                    &found[5]
                );
                continue;
            }
            let source = Source {
                figures_vary: found.get(1).is_some(),
                is_copy: found.get(2).is_some(),
                folder: found[3].to_owned(),
                script: found[4].to_owned(),
            };
            excerpts.entry(source).or_default().extend(found[5].lines().map(str::to_owned));
        }
    }
    excerpts
}

pub fn require_real_excerpts(figures_vary: bool) {
    let excerpts = excerpts().into_iter().filter(|(source, _)| source.figures_vary == figures_vary);
    let excerpts = Vec::from_iter(excerpts);
    assert!(!excerpts.is_empty());
    for (source, lines) in excerpts {
        let output = source.output();
        let real = BTreeSet::from_iter(output.lines().map(|line| source.comparable(line)));
        for line in lines {
            assert!(real.contains(&source.comparable(&line)), "no such line:\n{line}\n\n{output}");
        }
    }
}

#[test]
#[cfg_attr(not(has = "curl"), ignore = "needs curl")]
fn each_excerpt_is_what_its_command_prints() {
    require_real_excerpts(false);
}

/// Returns the names that GitHub gives to a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with("##"));
    let titles = headings.map(|line| line.trim_start_matches(['#', ' ']).to_lowercase());
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    titles.map(|title| title.replace(is_dropped, "").replace(' ', "-")).collect()
}

#[test]
fn each_link_leads_somewhere() {
    for (path, page) in pages() {
        for event in Parser::new_ext(&page, Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor =
                || anchors(&std::fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{} links to {dest_url}",
                path.display()
            );
        }
    }
}
