//! What the views of a recording say about moments, lines and a recording that is being made.

use serde_json::{Value, json};

use crate::command::fixture;
use crate::project::Project;
use crate::recordings::{column, lives};

const REQUESTS: &str = include_str!("../../fixtures/recordings/requests.c");

fn record_loop(project: &Project, file: &str) {
    let flags = "--warmup 2 --iterations 30 --max-iterations 30";
    let words = format!("loop --start ./server {flags} --record {file} --step");
    project.heapcheck(&words).arg("echo > pipe").ends();
}

/// A project with the recording of a loop in which line 9 leaks.
pub fn requests() -> Project {
    let project = Project::empty().with_program("server", REQUESTS, "");
    project.run("mkfifo pipe");
    record_loop(&project, "heap.db");
    project
}

fn lines(project: &Project, words: &str) -> Vec<Value> {
    let rows = project.heapcheck(&format!("{words} --json")).exits(0).rows();
    let lines = rows.iter().filter(|row| row["by"] == "site");
    lines.map(|row| json!([row["place"], row["bytes"], row["stack"][0]["line"]])).collect()
}

#[test]
fn a_diff_names_the_line_that_grew_first_and_pairs_lines_that_have_moved() {
    let project = requests();
    assert_eq!(
        lines(&project, "diff heap.db"),
        [json!(["server.c:9", 30_000, 9]), json!(["server.c:16", -(4 << 20), 16])]
    );
    assert!(project.heapcheck("diff heap.db -v").exits(0).stdout.contains("= malloc(1000);"));

    let edited = format!("\n\n{}", REQUESTS.replace("malloc(1000)", "malloc(1010)"));
    let project = project.with_program("server", &edited, "");
    record_loop(&project, "edited.db");
    assert_eq!(lines(&project, "diff heap.db edited.db"), [json!(["server.c:11", 320, 11])]);
}

#[test]
fn the_overview_says_what_grew_where_and_who_holds_it() {
    let project = requests();
    let outcome = project.heapcheck("show heap.db overview --json").exits(0);
    let row = &outcome.rows()[1];
    assert_eq!(
        json!([row["growth"], row["bytes"], row["place"], row["held by"]]),
        json!([30_000, 32_000, "server.c:9", "pool → void*"])
    );
    assert!(outcome.stdout.contains(" resident;"), "{}", outcome.stdout);
    outcome.says("the view `peak`");
}

#[test]
fn the_peak_has_what_was_live_then_also_in_a_recording_without_its_table() {
    let first_version = std::fs::read(fixture("recordings/version-1.db")).unwrap();
    for project in [lives(""), Project::empty().with("heap.db", first_version)] {
        let sizes =
            |filters: &str| column(&project, &format!("show heap.db peak {filters}"), "bytes");
        assert_eq!(sizes(""), [5_100_000, 3_000_000, 2_000_000, 100_000]);
        assert_eq!(sizes("--max-size 2MB"), [2_100_000, 2_000_000, 100_000]);
        assert_eq!(sizes("--live-to 700ms --stack main")[0], 2_100_000);
    }
}

#[test]
fn a_window_gives_moments_and_not_the_sum_of_all_that_was_live_in_it() {
    let project = lives("");
    let allocated = column(&project, "show heap.db allocations --by size", "allocated");
    let [large, medium] = [0, 1].map(|row| allocated[row].as_u64().unwrap());
    let end = column(&project, "show heap.db processes", "ended")[0].as_u64().unwrap();
    let total = |words: String| column(&project, &words, "bytes")[0].clone();
    assert_eq!(total(format!("show heap.db types --live-from 0s --live-to {end}ns")), 3200);
    assert_eq!(
        total(format!("diff heap.db --live-from {medium}ns --live-to {large}ns")),
        3_000_000
    );
    assert_eq!(total(format!("diff heap.db --live-from {large}ns")), 3200 - 5_100_000);
}

#[test]
fn a_recording_that_is_being_made_has_its_live_blocks_in_every_view() {
    let source = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\nvoid *kept[20];\n\
        int main() { for (int i = 0; i < 20; i++) kept[i] = malloc(2048); fputs(\"ready\\n\", stderr); pause(); }";
    let project = Project::empty().with_program("app", source, "");
    let _running = project.heapcheck("run --record heap.db -- ./app").until_it_says("ready");
    let rows = |view: &str| {
        let (status, outcome) = project.heapcheck(&format!("show heap.db {view} --json")).ends();
        if status == Some(0) { outcome.rows() } else { Vec::new() }
    };
    while rows("leaks").len() < 20 {
        std::thread::yield_now();
    }
    for view in ["overview", "peak", "sites", "tree", "flame", "sites --min-size 1KiB"] {
        assert_eq!(rows(view)[1]["bytes"], 40_960, "{view}");
    }
    let leaks = project.heapcheck("show heap.db leaks").exits(0);
    assert!(leaks.stdout.contains("Not freed so far: 40.0 KiB in 20 blocks"), "{}", leaks.stdout);
}

#[test]
fn an_export_takes_a_path_and_says_that_it_is_filtered() {
    let project = lives("");
    for file in ["heap.html", "heap.svg"] {
        let export =
            project.heapcheck(&format!("export heap.db -o {file} --path main --min-size 1,024"));
        export.exits(0).says("this export is filtered by");
        assert!(project.read(file).contains("filtered by min-size: 1,024 B; path: main"), "{file}");
    }
    project.heapcheck("export heap.db -o heap.json").exits(0).says("that file is HTML");
}
