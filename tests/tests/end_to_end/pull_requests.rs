//! Annotations, summaries, JUnit, partitions, `merge` and `init`.

use pulldown_cmark::{Event, Parser, Tag};

use crate::command::{isolated, text};
use crate::project::{LEAKING_TEST, Project};

const HOSTILE: &str = "a`<b>&\\\"]]>|*x*[l](u)%0A,\\n::warning::x";

/// A leak with a hostile type name, a test with hostile output, a pass, and one that cannot repeat.
fn troubled() -> Project {
    let source = format!(
        "{LEAKING_TEST}#[test]\nfn breaks() {{ panic!(\"\\n::error::x\\n```\\n<img>\\u{{1b}}\\0\\u{{ffff}}{HOSTILE}\") }}\n\
         #[test]\nfn clean() {{}}\n#[test]\nfn once() {{}}"
    );
    let config = format!(
        "[[type]]\nname = \"{HOSTILE}\"\nstack = ['app::leaks']\nlive = 1\n[[test]]\nmatch = 'once'\nrepeat = false"
    );
    let manifest = "[package]\nname = 'app'\nedition = '2024'";
    Project::empty()
        .with(".git/HEAD", "")
        .with("a,b/Cargo.toml", manifest)
        .with("a,b/src/lib.rs", source)
        .with("a,b/heapcheck.toml", config)
}

#[test]
fn github_gets_annotations_and_a_summary_in_which_text_stays_text() {
    let project = troubled().with("step.md", "earlier\n");
    let outcome = project
        .heapcheck("test --manifest-path a,b/Cargo.toml --summary summary.md")
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", project.path())
        .env("GITHUB_STEP_SUMMARY", project.path().join("step.md"))
        .exits(1);
    let heads: Vec<&str> =
        outcome.stdout.lines().map(|line| line[2..].split("::").next().unwrap()).collect();
    let at_leak = "error file=a%2Cb/src/lib.rs,line=3,title=heapcheck%3A app leaks";
    assert_eq!(heads, [at_leak, "error title=heapcheck%3A app breaks", at_leak]);
    assert!(outcome.stdout.contains("%250A"));
    assert!(!outcome.stderr.lines().any(|line| line.trim_start().starts_with("::")));

    let summary = project.read("summary.md");
    assert_eq!(project.read("step.md"), format!("earlier\n\n{summary}"));
    assert!(summary.contains("1 passed, 1 failed, 1 inconclusive") && summary.contains("<img>"));
    for event in Parser::new(&summary) {
        let is_markup = matches!(
            event,
            Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. } | Tag::Emphasis)
        );
        assert!(!is_markup, "{event:?} in:\n{summary}");
    }
}

#[test]
fn junit_is_well_formed_and_never_shows_doubt_as_a_pass() {
    let project = troubled();
    let outcome =
        project.heapcheck("test --manifest-path a,b/Cargo.toml --junit out/junit.xml").exits(1);
    assert_eq!(outcome.stdout, "");
    let xml = project.read("out/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let results = cases.map(|case| {
        (
            case.attribute("name").unwrap(),
            case.first_element_child().map(|result| result.tag_name().name()),
        )
    });
    assert_eq!(
        Vec::from_iter(results),
        [
            ("breaks", Some("error")),
            ("clean", None),
            ("leaks", Some("failure")),
            ("once", Some("skipped"))
        ]
    );
    assert!(
        document
            .descendants()
            .any(|node| node.text().is_some_and(|text| text.contains("<b>&\"]]>")))
    );
}

fn suite() -> Project {
    let clean: String = (0..7).map(|index| format!("#[test]\nfn clean_{index}() {{}}\n")).collect();
    Project::library(&format!("{LEAKING_TEST}{clean}"))
}

/// Checks one partition, and saves its report.
fn share(project: &Project, share: &str, file: &str) -> Vec<String> {
    let mut command = isolated(crate::command::PROGRAM);
    command.current_dir(project.path()).args(["test", "--partition", share, "--report", file]);
    assert!(matches!(command.output().unwrap().status.code(), Some(0 | 1)));
    let report: serde_json::Value = serde_json::from_str(&project.read(file)).unwrap();
    crate::command::list(&report["checks"])
        .iter()
        .map(|check| text(&check["name"]).to_owned())
        .collect()
}

#[test]
fn partitions_merge_into_the_whole_and_none_may_be_missing() {
    let project = suite();
    let whole = project.heapcheck("test").exits(1).verdicts();
    for scheme in ["hash", "slice"] {
        for index in 1..=3 {
            share(&project, &format!("{scheme}:{index}/3"), &format!("{scheme}{index}"));
        }
        let merged = project.heapcheck(&format!("merge {scheme}3 {scheme}1 {scheme}2")).exits(1);
        assert_eq!(
            merged.says("src/lib.rs:3 keeps 40 B").says("7 passed, 1 failed").verdicts(),
            whole
        );
    }
    project.heapcheck("merge hash1 hash3").exits(2).says("hash:2/3 is missing");
    project.heapcheck("merge hash1 hash2 hash2 hash3").exits(2).says("both partition hash:2/3");
    project.heapcheck("merge hash1 slice2 hash3").exits(2).says("in the same way");
    project.write("cut", &project.read("hash2")[..50]);
    project.heapcheck("merge hash1 cut hash3").exits(2).says("cut is not a whole heapcheck report");
    project.edit("src/lib.rs", "clean_0", "renamed");
    share(&project, "hash:2/3", "hash2");
    project.heapcheck("merge hash1 hash2 hash3").exits(2).says("from one commit");
    assert!(project.heapcheck("test --partition slice:9/9").exits(0).checks().is_empty());
    project.heapcheck("test absent --partition slice:9/9").exits(2).says("no test matches");
}

#[test]
fn a_hash_partition_is_nextests() {
    let project = suite();
    // From `cargo nextest list --partition hash:1/3`.
    assert_eq!(
        share(&project, "hash:1/3", "report"),
        ["app clean_1", "app clean_4", "app clean_5"]
    );
}

#[test]
fn init_writes_files_that_work_and_overwrites_none() {
    let project = Project::library(LEAKING_TEST);
    let init = |flags: &[&str]| {
        let output = isolated(crate::command::PROGRAM)
            .current_dir(project.path().join("src"))
            .arg("init")
            .args(flags)
            .output();
        output.unwrap().status.code().unwrap()
    };
    assert_eq!(init(&[]), 0);
    assert!(!project.heapcheck("test").exits(1).stderr.contains("warning"));
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let starter = project.read("heapcheck.toml");
    let uncommented = Vec::from_iter(
        starter.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line)),
    )
    .join("\n");
    project.write("heapcheck.toml", &uncommented);
    project.heapcheck("test").exits(1).says("matches no test");
    assert_eq!([init(&[]), init(&["--workflow"]), init(&["--workflow"])], [2, 0, 2]);
    assert_eq!(project.read("heapcheck.toml"), uncommented);
}

#[test]
#[cfg_attr(not(has = "actionlint"), ignore = "needs actionlint")]
fn the_workflow_that_init_writes_is_valid() {
    let init = format!("'{}' init --workflow", crate::command::PROGRAM);
    Project::library("").run(&format!("{init} && actionlint .github/workflows/heapcheck.yml"));
}
