//! Pins the views and the text exports of the small recording in `heap.sql`.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tempfile::TempDir;

use super::export::{Export, ExportFormat};
use super::file::{self, RecordingReader};
use super::filter::Filter;
use super::views::diff::{self, Side};
use super::views::{self, View};
use crate::model::table::Table;
use crate::report::table::text::{self, TextOptions};

/// These statements turn the recording into one that a probe has made.
const AS_PROBED: &str = "
    DELETE FROM sites; DELETE FROM snapshots; DELETE FROM processes;
    INSERT INTO samples VALUES (4, 'samples', 30), (5, 'samples', 10), (7, 'samples', 60)";

/// The arguments of one case are a view, a format or two snapshots, and then filters.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct Case {
    words: Vec<String>,
    #[arg(long)]
    contents: bool,
    #[command(flatten)]
    filter: Filter,
}

/// Runs each case on the recording as `changes` leave it, and returns all output.
fn transcript(
    changes: &str,
    cases: &[&str],
    run: fn(&RecordingReader, &Case) -> Result<String>,
) -> String {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("heap.db");
    let connection = file::create(&path, false).unwrap();
    let rows = include_str!("heap.sql");
    connection.execute_batch(&format!("BEGIN; {rows} {changes}; COMMIT")).unwrap();
    file::close(connection).unwrap();
    let recording = RecordingReader::open(&path, None).unwrap();

    let mut transcript = String::new();
    for case in cases {
        let output = run(&recording, &Case::try_parse_from(case.split(' ')).unwrap());
        let output = output.unwrap_or_else(|error| format!("error: {error}\n"));
        transcript += &format!("$ {case}\n{output}\n");
    }
    transcript.replace(&*path.to_string_lossy(), "heap.db")
}

fn with_notes(output: &[u8], notes: &[String]) -> String {
    let mut text = anstream::adapter::strip_str(str::from_utf8(output).unwrap()).to_string();
    for note in notes {
        text += &format!("note: {note}\n");
    }
    text
}

fn render(table: &Table, all_details: bool) -> Result<String> {
    let mut output = Vec::new();
    text::write(&mut output, table, TextOptions { all_details, bar_column: None })?;
    Ok(with_notes(&output, &table.notes))
}

fn show(recording: &RecordingReader, case: &Case) -> Result<String> {
    let view = View::from_str(&case.words[0], false).unwrap();
    let argument = case.words.get(1).map(String::as_str);
    let mut table = views::table(recording, view, argument, &case.filter)?;
    if view == View::Flame {
        table = views::trees::as_flame_graph(table);
    }
    render(&table, view == View::Block)
}

fn compare(recording: &RecordingReader, case: &Case) -> Result<String> {
    let side =
        |index: usize| Side { recording, snapshot: case.words.get(index).map(String::as_str) };
    render(&diff::table(side(0), side(1), &case.filter)?, false)
}

fn export(recording: &RecordingReader, case: &Case) -> Result<String> {
    let format = ExportFormat::from_str(&case.words[0], false).unwrap();
    let export = Export {
        recording,
        format,
        view: None,
        with_contents: case.contents,
        filter: &case.filter,
    };
    let mut output = Vec::new();
    let notes = export.write(&mut output)?;
    Ok(with_notes(&output, &notes))
}

#[test]
fn overviews_list_processes_and_snapshots() {
    let cases = [
        "overview",
        "overview -n 1 --live-from 200ms --live-to 600ms",
        "peak",
        "peak --process worker",
        "processes",
        "processes -n 1",
        "processes --process worker",
        "processes --min-size 20",
        "snapshots",
        "snapshots -n 2 --process 101",
    ];
    insta::assert_snapshot!("overviews", transcript("", &cases, show));
}

#[test]
fn live_blocks_are_grouped_by_type_size_and_stack() {
    let cases = [
        "types",
        "types --by count -n 1",
        "types --snapshot first",
        "types --type Vec",
        "types --type Box",
        "types --live-from 290ms --live-to 310ms",
        "sizes",
        "sizes --align 64 --max-size 4KiB",
        "uncategorized",
        "uncategorized --path codec::decode",
    ];
    insta::assert_snapshot!("live_blocks", transcript("", &cases, show));
}

#[test]
fn single_allocations_are_listed_with_their_events() {
    let cases = [
        "allocations",
        "allocations --by count -n 1",
        "allocations --by lifespan --max-lifespan 500ms --min-weight 1",
        "leaks",
        "leaks --type String",
        "blocks",
        "blocks 12",
        "blocks --snapshot first",
        "block 0x9010",
        "block 0x1000",
        "block 0x20000 --snapshot end --all-frames",
    ];
    insta::assert_snapshot!("allocations", transcript("", &cases, show));
}

#[test]
fn totals_are_shown_by_line_and_by_stack() {
    let cases = [
        "sites",
        "sites --by count -n 2",
        "sites --stack parse.rs:5 --align 64",
        "sites --min-size 16",
        "tree",
        "tree --by size -n 4 --all-frames",
        "tree --path server::main --path server::parse",
        "flame",
    ];
    insta::assert_snapshot!("stacks", transcript("", &cases, show));
}

#[test]
fn graphs_come_from_the_sums_or_from_the_rows() {
    let cases = [
        "footprint -n 5",
        "footprint -n 5 --type Vec<Entry>",
        "footprint -n 2 --live-from 100ms --live-to 400ms",
        "times -n 5",
        "times -n 5 --min-size 100",
        "weights -n 5",
        "weights -n 2 --graph-from 200ms --graph-to 600ms --stack decode",
        "lifespans --max-lifespan 1023ns",
        "lifespans --min-lifespan 100ms",
    ];
    insta::assert_snapshot!("graphs", transcript("", &cases, show));
}

#[test]
fn a_diff_is_by_type_and_by_site() {
    let cases = ["first", "first end -n 1", "last last", "first never"];
    insta::assert_snapshot!("diff", transcript("", &cases, compare));
}

#[test]
fn text_exports_follow_the_filters() {
    let cases = [
        "folded",
        "folded --by count --all-frames",
        "folded --contents",
        "trace-malloc --snapshot first",
        "trace-malloc --contents --type String",
    ];
    insta::assert_snapshot!("exports", transcript("", &cases, export));
}

#[test]
fn a_probes_recording_has_a_tree_of_samples() {
    let views = transcript(AS_PROBED, &["tree", "flame --stack parse"], show);
    insta::assert_snapshot!("samples", views + &transcript(AS_PROBED, &["folded"], export));
}

#[test]
fn mistakes_and_gaps_are_explained() {
    let cases = [
        "types 12",
        "types --snapshot never",
        "types --process nobody",
        "sites --min-size 2 --max-size 1",
        "tree --path nothing",
        "block nowhere",
    ];
    let unfinished = "UPDATE recording SET is_complete = 0; UPDATE processes SET fault = 'it lost events' WHERE id = 2";
    let transcripts = [
        transcript("", &cases, show),
        transcript(unfinished, &["leaks -n 1 --type String"], show),
        transcript("DELETE FROM frames WHERE id = 3", &["tree"], show),
    ];
    insta::assert_snapshot!("mistakes", transcripts.concat());
}
