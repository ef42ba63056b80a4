//! Accepted growth: `[[allow]]`, and other tools' suppression files.

use crate::command::{growth, in_crates, sites, text};
use crate::project::{CLEAN_TEST, LEAKING_TEST, Project};

fn printed_entries(output: &str) -> String {
    let starts = ["[[allow]]", "stack = ", "type = ", "reason = "];
    let lines = output.lines().map(str::trim);
    Vec::from_iter(lines.filter(|line| starts.iter().any(|start| line.starts_with(start))))
        .join("\n")
}

#[test]
fn the_printed_entries_make_a_leaking_suite_pass_and_are_counted() {
    let failure = in_crates("test -p figures interns").exits(1).stderr;
    let config = printed_entries(&failure);
    let outcome = in_crates("test -p figures interns").config(&config).exits(0);
    outcome.says("2 passed, 2 with allowed growth (");
    assert_eq!(growth(outcome.check("interns_and_leaks")), 42.0);
    assert_eq!(outcome.report["summary"]["allowed"], 2);
}

#[test]
fn an_entry_hides_no_other_leak() {
    for key in ["stack = ['figures::intern::*']", "type = 'Box<intern::Symbol>'"] {
        let config = format!("[[allow]]\n{key}\nreason = 'interned'");
        let outcome = in_crates("test -p figures interns_and_leaks").config(&config).exits(1);
        assert!(!outcome.says("grows by 10 B per iteration").stderr.contains("keeps 32 B"));
        let allowed = sites(&outcome.checks()[0]).map(|site| text(&site["allowed"]));
        assert_eq!(Vec::from_iter(allowed), ["interned", ""]);
    }
}

#[test]
fn entries_that_match_nothing_are_warned_of_unless_the_run_is_filtered() {
    let config = "[[allow]]\nstack = ['app::leaks']\nreason = 'old'\n[[allow]]\nstack = ['app::gone']\nreason = 'old'\n\
                  [[type]]\nname = 'Kept'\nstack = ['app::leaks']\n[[type]]\nname = 'Vec<Gone>'\nlive = 1";
    let project =
        Project::library(&format!("{LEAKING_TEST}{CLEAN_TEST}")).with("heapcheck.toml", config);
    let stderr = project.heapcheck("test").exits(0).stderr;
    assert_eq!(
        Vec::from_iter(stderr.lines().filter(|line| line.starts_with("warning"))),
        [
            "warning: the [[type]] entry at heapcheck.toml:11 matches no site",
            "warning: the [[allow]] entry at heapcheck.toml:4 matches no growth"
        ]
    );
    assert!(!project.heapcheck("test clean").exits(0).stderr.contains("warning"));
}

fn importing(source: &str) -> Project {
    Project::library(source).with("heapcheck.toml", "import.suppressions = ['old.supp']")
}

#[test]
fn leak_sanitizers_file_is_read() {
    let project =
        importing(LEAKING_TEST).with("old.supp", "\u{feff}# ours\r\nleak:^app::leaks$\r\n");
    let outcome = project.heapcheck("test").exits(0);
    assert_eq!(
        sites(outcome.check("leaks")).next().unwrap()["allowed"],
        "suppressed by `leak:^app::leaks$` at old.supp:2"
    );
    project.write("old.supp", "leak:app::other");
    project.heapcheck("test").exits(1).says("keeps 40 B");
    project.write("old.supp", "\nleek:app");
    project.heapcheck("test").exits(2).says("old.supp:2:1");
}

#[test]
#[cfg_attr(not(has = "valgrind"), ignore = "needs valgrind")]
fn what_valgrind_itself_generates_suppresses_that_leak_alone() {
    let other = LEAKING_TEST.replace("leaks", "other");
    let project = importing(&format!("{LEAKING_TEST}{other}"));
    project.run(
        "cargo test -q --no-run && valgrind -q --leak-check=full --show-leak-kinds=definite --gen-suppressions=all \
         $(find target/debug/deps -type f -executable) leaks 2>&1 >/dev/null | sed -n '/^{/,/^}/p' > old.supp",
    );
    assert_eq!(
        project.heapcheck("test").exits(1).verdicts(),
        ["leaks pass", "other fail"],
        "{}",
        project.read("old.supp")
    );
}

#[test]
fn one_entry_accepts_all_that_a_test_leaks_and_nothing_of_another() {
    let on_purpose = "#[test]\nfn on_purpose() {
        std::mem::forget(std::hint::black_box(vec![1u8; 10]));
        std::mem::forget(std::hint::black_box(vec![1u8; 20]));
        std::mem::forget(std::fs::File::open(\"/dev/null\"));
    }\n";
    let project = Project::library(&[on_purpose, LEAKING_TEST].concat());
    let entry = "[[test]]\nmatch = 'on_purpose'\nallow = 'it leaks on purpose'";
    let outcome = project.heapcheck("test").config(entry).exits(1);
    assert!(!outcome.stderr.contains("[[test]]"), "no printed entry is for a whole test");
    assert_eq!(outcome.verdicts(), ["leaks fail", "on_purpose pass"]);
    assert_eq!(growth(outcome.check("on_purpose")), 30.0);
    project.heapcheck("test").config("[defaults]\nallow = 'all'").exits(2).says("[[test]]");
}
