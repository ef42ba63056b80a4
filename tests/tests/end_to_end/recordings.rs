//! Making recordings, and reading them in the terminal and with other tools.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::command::{fixture, in_crates, list, text};
use crate::project::Project;

pub const VIEWS: [&str; 18] = [
    "overview",
    "peak",
    "processes",
    "snapshots",
    "types",
    "uncategorized",
    "sizes",
    "blocks",
    "sites",
    "tree",
    "allocations",
    "leaks",
    "footprint",
    "resident",
    "lifespans",
    "times",
    "weights",
    "flame",
];

pub const HOSTILE: &str = "=1+1,\"'></text></title><img id=hostile src=x>]]>";

/// A project that has only `heap.db` left of its program.
pub fn lives(flags: &str) -> Project {
    let project = Project::empty().with_program(
        "lives",
        include_str!("../../fixtures/recordings/lives.c"),
        "",
    );
    project
        .heapcheck(&format!("run --record heap.db {flags} -- ./lives"))
        .exits(0)
        .says("100,006 allocations");
    project.run("rm lives lives.c; test \"$(ls)\" = heap.db");
    project
}

/// With that text as a type, a file, a source line and, without a name, a module.
pub fn hostile() -> Project {
    let source = format!(
        "#include <stdlib.h>\n#line 1 {}\nvoid *kept; int main() {{ kept = malloc(1 << 20); }} // {HOSTILE}",
        json!(HOSTILE)
    );
    let project = Project::empty().with_program("app", &source, "");
    project.write(
        "heapcheck.toml",
        format!("[[type]]\nname = {}\nstack = [\"main\"]", json!(HOSTILE)),
    );
    project.run("strip app -o '\"><img id=hostile>&'");
    project.heapcheck("run --record heap.db -- sh -c").arg("./app; ./?\\>*").exits(0);
    project
}

pub fn column(project: &Project, words: &str, name: &str) -> Vec<Value> {
    let rows = project.heapcheck(&format!("{words} --json")).exits(0).rows();
    rows.iter().map(|row| row[name].clone()).filter(|value| !value.is_null()).collect()
}

#[test]
fn known_sizes_and_sleeps_give_the_right_orders() {
    let project = lives("");
    let top = |words: &str| column(&project, &format!("show heap.db {words} -n 3"), "function");
    for view in ["sites", "allocations"] {
        assert_eq!(top(view), ["medium", "old", "large"]);
        assert_eq!(top(&format!("{view} --by lifespan --min-size 1000"))[..2], ["old", "medium"]);
    }
    assert_eq!(top("allocations --by size"), ["large", "medium", "old"]);
    assert_eq!(top("sites --by size"), ["large", "brief", "medium"]);
    assert_eq!(top("tree"), ["TOTAL", "main", "medium", "old", "OTHER"]);
    assert_eq!(top("tree --path main --path old"), ["TOTAL", "old"]);
    assert_eq!(top("leaks"), ["grow", "keep", "keep"]);
    let medium = &project.heapcheck("show heap.db allocations --json").exits(0).rows()[0];
    let seconds = medium["lifespan"].as_f64().unwrap() / 1e9;
    assert!(seconds >= 0.6 && (medium["weight"].as_f64().unwrap() / 2e6 - seconds).abs() < 1e-6);

    let peak = column(&project, "show heap.db footprint", "bytes")
        .iter()
        .map(|bytes| bytes.as_u64())
        .max();
    assert_eq!(peak, Some(Some(5_100_000)));
    for view in ["times", "lifespans"] {
        let counts = column(&project, &format!("show heap.db {view}"), "allocations");
        assert_eq!(counts.iter().filter_map(Value::as_u64).sum::<u64>(), 100_006);
    }
}

#[test]
fn filters_apply_to_the_views() {
    let project = lives("--record-threshold 300ms");
    let functions =
        |filter: &str| column(&project, &format!("show heap.db sites {filter}"), "function");
    let allocated = column(&project, "show heap.db allocations", "allocated");
    let (medium, before) = (allocated[0].as_u64().unwrap(), allocated[0].as_u64().unwrap() - 1);
    assert_eq!(functions("--stack lives.c:11"), ["medium"]);
    assert_eq!(functions("--min-size 1KB --max-size 1MB"), ["old", "grow"]);
    assert_eq!(functions("--min-lifespan 500ms"), ["medium", "old"]);
    assert_eq!(functions("--min-weight 1MB"), ["medium"]);
    assert_eq!(functions(&format!("--live-to {before}ns")), ["old"]);
    assert_eq!(
        functions(&format!("--allocated-from {medium}ns --allocated-to {medium}ns")),
        ["medium"]
    );
    assert_eq!(
        column(&project, &format!("show heap.db types --live-to {medium}ns"), "bytes"),
        [2_100_000; 2]
    );
    assert_eq!(
        column(&project, "show heap.db sizes --align 16", "size"),
        [json!("TOTAL"), json!(3008), json!(112)]
    );
    assert_eq!(
        column(&project, "show heap.db sizes -n 1", "size"),
        [json!("TOTAL"), json!(3000), json!("OTHER")]
    );
    let range = format!("--graph-from {medium}ns --graph-to {}ns -n 2", medium + 1000);
    assert_eq!(
        column(&project, &format!("show heap.db footprint --stack medium {range}"), "bytes"),
        [2_000_000; 2]
    );
    project.heapcheck("show heap.db allocations").exits(0).says("shorter than 300 ms");
    project
        .heapcheck("show heap.db types --min-size 2 --max-size 1")
        .exits(2)
        .says("`min-size` is above");
    project
        .heapcheck("show heap.db types --snapshot noon")
        .exits(2)
        .says("the snapshots are `end`");
}

#[test]
fn every_view_shows_only_what_its_filters_select() {
    let project = Project::empty()
        .with("heap.db", std::fs::read(fixture("recordings/version-1.db")).unwrap());
    // Each view, the column that measures it, a function, and the greatest value for its blocks.
    let cases = [
        ("overview", "bytes", "grow", 3000.0),
        ("peak", "bytes", "medium", 2e6),
        ("processes", "bytes", "medium", 2e6),
        ("snapshots", "bytes", "grow", 3000.0),
        ("types", "bytes", "grow", 3000.0),
        ("uncategorized", "bytes", "grow", 3000.0),
        ("sizes", "total", "grow", 3000.0),
        ("blocks", "size", "keep", 100.0),
        ("sites", "bytes", "medium", 2e6),
        ("tree", "bytes", "medium", 2e6),
        ("allocations", "size", "medium", 2e6),
        ("leaks", "size", "keep", 100.0),
        ("footprint", "bytes", "medium", 2e6),
        ("lifespans", "allocations", "medium", 1.0),
        ("times", "allocations", "medium", 1.0),
        ("weights", "weight", "medium", 1_204_529.362),
        ("flame", "bytes", "medium", 2e6),
    ];
    assert!(
        cases.iter().map(|(view, ..)| view).eq(VIEWS.iter().filter(|view| **view != "resident"))
    );
    for (view, name, function, expected) in cases {
        let greatest = |filters: &str| {
            let values = column(&project, &format!("show heap.db {view} {filters}"), name);
            values.iter().map(|value| value.as_f64().unwrap()).fold(0.0, f64::max)
        };
        assert_eq!(greatest(&format!("--stack {function}")), expected, "{view}");
        assert_eq!(greatest("--stack nowhere --max-weight 1 --align 8"), 0.0, "{view}");
    }
}

#[test]
fn a_block_is_found_by_size_and_by_address_with_its_life_and_source() {
    let project = lives("");
    let address = u64::from_str_radix(
        &text(&column(&project, "show heap.db blocks 3000", "address")[0])[2..],
        16,
    )
    .unwrap();
    let block = &project
        .heapcheck(&format!("show heap.db block {:#x} --json", address + 2999))
        .exits(0)
        .rows()[0];
    assert_eq!(block["stack"][0]["source"], "kept[2] = realloc(block, 3000);");
    let events = list(&block["events"])
        .iter()
        .map(|event| (text(&event["event"]), event["size"].as_u64().unwrap()));
    assert_eq!(
        Vec::from_iter(events),
        [("allocated", 10), ("reallocated", 200), ("reallocated", 3000)]
    );
    project.heapcheck("show heap.db block nowhere").exits(2).says("needs an address");
}

#[test]
fn the_rule_that_uncategorized_gives_names_the_blocks() {
    let project = Project::empty().with_program("app", "#include <stdlib.h>\nvoid *kept;\nvoid *make() { return malloc(9); }\nint main() { kept = make(); }", "");
    project.heapcheck("run --record heap.db -- ./app").exits(0);
    project
        .write("heapcheck.toml", text(&column(&project, "show heap.db uncategorized", "rule")[1]));
    project.heapcheck("run --record heap.db -- ./app").exits(0);
    assert_eq!(column(&project, "show heap.db types", "type"), ["TOTAL", "TODO"]);
}

#[test]
fn tests_loops_and_the_library_take_snapshots() {
    let project = Project::empty();
    let file = project.path().join("heap.db");
    let once = in_crates("test -p with-library takes_snapshots").config("defaults.repeat = false");
    once.arg("--record").arg(&file).exits(3);
    let rows = project.heapcheck("diff heap.db:before :after --json").exits(0).rows();
    let change = |row: &Value| (row["by"].clone(), row["type"].clone(), row["bytes"].clone());
    assert_eq!(
        Vec::from_iter(rows[1..].iter().map(change)),
        ["type", "site"].map(|by| (json!(by), json!("Vec<u64>"), json!(7992)))
    );
    assert_eq!(column(&project, "show heap.db blocks --snapshot before", "size"), [8]);
    assert_eq!(column(&project, "show heap.db types", "count"), [0], "the harness is left out");

    let source = "#include <stdio.h>\n#include <stdlib.h>\nint main() { for (FILE *in = fopen(\"pipe\", \"r+\"); fgetc(in); ) malloc(50); }";
    let project = project.with_program("server", source, "-w");
    project.run("mkfifo pipe");
    let looped = project.heapcheck(
        "loop --start ./server --iterations 20 --max-iterations 20 --record heap.db --step",
    );
    looped.arg("echo > pipe").exits(3);
    assert_eq!(
        column(&project, "show heap.db snapshots --process server", "snapshot"),
        ["first", "last", "end"]
    );
    assert_eq!(column(&project, "diff heap.db", "bytes")[0], 1000);
}

#[test]
fn a_running_program_takes_a_snapshot_and_a_killed_one_leaves_a_usable_file() {
    let source = "#include <signal.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>
        int main() { void *first = malloc(111); fprintf(stderr, \"pid %d\\n\", getpid());
            char byte; read(0, &byte, 1); free(first); malloc(222); raise(SIGKILL); }";
    let project = Project::empty().with_program("app", source, "-w");
    for is_command_killed in [false, true] {
        let mut command = project.heapcheck("run --record heap.db -- ./app");
        command.command.stdin(Stdio::piped());
        let mut running = command.until_it_says("pid ");
        project.heapcheck(&format!("snapshot {} --name early", &running.line[4..])).exits(0);
        project
            .heapcheck(&format!("snapshot {} --name early", running.child.id()))
            .exits(0)
            .says("`early-2`");
        assert_eq!(column(&project, "show heap.db blocks --snapshot early", "size"), [111]);
        if is_command_killed {
            running.child.kill().unwrap();
        } else {
            running.child.stdin.take().unwrap().write_all(b"x").unwrap();
        }
        running.child.wait().unwrap();
        let size = if is_command_killed { 111 } else { 222 };
        assert_eq!(column(&project, "show heap.db types", "bytes"), [size; 2]);
    }
    project.heapcheck("show heap.db types").exits(0).says("its command was killed");
    project
        .heapcheck(&format!("snapshot {}", std::process::id() + 5_000_000))
        .exits(2)
        .says("there is no process");
}

#[test]
fn other_tools_read_the_exports() {
    let project = lives("--record-contents");
    let export =
        |words: &str| project.heapcheck(&format!("export heap.db {words}")).exits(0).stdout;
    assert!(export("--format folded --by count").lines().any(|line| line == "main;brief 100000"));
    let (plain, whole) =
        (export("--format trace-malloc"), export("--format trace-malloc --contents"));
    assert!(plain.contains(" <void*> (100)\nkeep[lives +0x") && !plain.contains('\t'), "{plain}");
    assert!(
        whole.contains(&format!("(100)\n\t{:#018X}\n", u64::from_le_bytes(*b"a secret"))),
        "{whole}"
    );
    for view in ["footprint", "lifespans", "times", "weights", "flame"] {
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let svg = export(&format!("--view {view}"));
        let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
        assert!(document.root_element().has_tag_name("svg"), "{view}");
        assert!(document.descendants().any(|node| node.has_tag_name("text")), "{view}");
    }
    let without = lives("");
    without
        .heapcheck("export heap.db --format trace-malloc --contents")
        .exits(2)
        .says("--record-contents");
}

#[test]
#[cfg_attr(not(has = "go"), ignore = "needs Go")]
fn pprof_reads_the_profile() {
    let project = lives("");
    project.heapcheck("export heap.db -o heap.pb.gz").exits(0);
    let flat = |flags: &str, function: &str| {
        project.run(&format!("go tool pprof -top {flags} heap.pb.gz > top"));
        let top = project.read("top");
        let line = top.lines().find(|line| line.ends_with(function)).unwrap();
        line.split_whitespace().next().unwrap().to_owned()
    };
    assert_eq!(flat("", " grow"), "3000B");
    assert_eq!(flat("-sample_index=alloc_objects", " brief"), "100000");
}

#[test]
fn names_stay_text_in_csv_and_sql_and_queries_only_read() {
    let project = hostile();
    let csv = project.heapcheck("show heap.db types --csv").exits(0).stdout;
    let rows: Vec<csv::StringRecord> =
        csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    assert!(rows.iter().any(|row| row[0] == format!("'{HOSTILE}")), "{csv}");
    let sql = |query: &str| project.heapcheck("sql heap.db --json --timeout 2s").arg(query);
    assert_eq!(
        sql("SELECT type FROM sites WHERE type LIKE '=%'").exits(0).rows(),
        [json!({"type": HOSTILE})]
    );
    let before = std::fs::read(project.path().join("heap.db")).unwrap();
    for query in [
        "DELETE FROM sites",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 9",
        "SELECT 1; DROP TABLE sites",
        "SELEKT",
        "",
    ] {
        sql(query).exits(2).says("the query cannot be run");
    }
    sql("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n")
        .exits(3)
        .says("was stopped after 2s");
    assert!(
        before == std::fs::read(project.path().join("heap.db")).unwrap()
            && !project.path().join("other.db").exists()
    );
}

#[test]
fn a_file_that_is_not_a_whole_recording_is_refused_and_not_replaced() {
    let whole = std::fs::read(fixture("recordings/version-1.db")).unwrap();
    let mut newer = whole.clone();
    newer[63] = 2;
    let mut damaged = whole.clone();
    damaged[whole.len() / 8..].fill(0x55);
    let project = Project::empty()
        .with("cut", &whole[..whole.len() / 2])
        .with("newer", newer)
        .with("damaged", damaged)
        .with("notes", "my notes")
        .with("empty", "");
    rusqlite::Connection::open(project.path().join("foreign"))
        .unwrap()
        .execute_batch("CREATE TABLE t (a)")
        .unwrap();
    let cases = [
        ("cut", "is truncated"),
        ("newer", "newer format"),
        ("damaged", "is damaged"),
        ("notes", "not a heapcheck"),
        ("empty", "not a heapcheck"),
        ("foreign", "not a heapcheck"),
        (".", "not a heapcheck"),
        ("absent", "cannot read"),
    ];
    for (file, message) in cases {
        project.heapcheck(&format!("show {file} types")).exits(2).says(message);
    }
    project.heapcheck("run --record notes -- true").exits(2).says("is not a recording");
    assert_eq!(project.read("notes"), "my notes");
}

#[test]
fn a_recording_of_the_first_version_opens_whole() {
    let project = Project::empty()
        .with("heap.db", std::fs::read(fixture("recordings/version-1.db")).unwrap());
    let show =
        |view: &str| project.heapcheck(&format!("show heap.db {view} -v -n 4")).exits(0).stdout;
    insta::assert_snapshot!(VIEWS.map(show).join("\n"));
}
