//! What the terminal and the report show for the README's example.

use crate::command::{Heapcheck, Outcome, PROGRAM, builds, heapcheck, list, repository, text};

fn example(words: &str) -> Heapcheck {
    let folder = repository().join("examples/leaky-sessions");
    heapcheck(&folder, words).env("CARGO_TARGET_DIR", builds("examples"))
}

pub fn without_cargo_and_times(outcome: &Outcome) -> String {
    let ours = outcome.stderr.lines().skip_while(|line| !line.contains("Finished")).skip(1);
    let lines = ours.map(|line| {
        line.rsplit_once(" in ")
            .filter(|_| line.contains("Summary"))
            .map_or(line, |(start, _)| start)
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn a_failure_leads_with_the_users_line() {
    insta::assert_snapshot!(without_cargo_and_times(&example("test").exits(1)));
}

#[test]
fn the_report_has_the_documented_fields() {
    let mut report = example("test").exits(1).report;
    report["seconds"] = 0.into();
    for check in report["checks"].as_array_mut().unwrap() {
        (check["seconds"], check["processes"][0]["pid"]) = (0.into(), 0.into());
        if check["verdict"] == "pass" {
            check["iterations"] = 0.into();
        }
        for site in check["processes"][0]["sites"].as_array_mut().unwrap() {
            // The rest belongs to the toolchain.
            site["stack"] = list(&site["stack"])
                .iter()
                .find(|frame| frame["origin"] == "user")
                .cloned()
                .into_iter()
                .collect();
            site["series"] = list(&site["series"]).len().into();
        }
    }
    insta::assert_snapshot!(serde_json::to_string_pretty(&report).unwrap());
}

#[test]
fn the_printed_command_reruns_that_one_check() {
    let outcome = example("test").exits(1);
    let rerun = text(&outcome.check("tests::logging_out_ends_the_session")["rerun"]);
    let script = rerun.replace("cargo heapcheck", &format!("'{PROGRAM}'"));
    example("test")
        .through_shell(&script)
        .exits(1)
        .says("Checking 1 test")
        .says("0 passed, 1 failed");
}

#[test]
fn passes_are_quiet_and_colour_is_on_request() {
    let quiet = example("test unknown -q").exits(0).stderr;
    assert!(
        quiet.trim_start().starts_with("Summary 1 passed in ") && quiet.lines().count() == 1,
        "{quiet}"
    );
    example("test unknown -v")
        .exits(0)
        .says("Passed leaky-sessions tests::an_unknown_session_has_no_user");
    example("test unknown -q --color always").exits(0).says("\x1b[");
}
