//! The tracer is exact on the awkward C and C++ programs in `fixtures/programs`.

use std::path::Path;

use crate::command::{fixture, has_tool, isolated, live_below, skip};
use crate::project::Project;

/// Races decide these.
const RACY: [&str; 3] = ["fork_threads", "dlopen_race", "cross_thread_reuse"];

fn numbers(line: &str) -> Vec<i64> {
    line.split(' ').filter_map(|word| word.split_once('=')?.1.parse().ok()).collect()
}

/// Why the scan and valgrind's differ on these. `docs/holders.md` has the same list.
const UNLIKE_VALGRIND: [(&str, &str); 11] = [
    ("abort_self", "no normal exit"),
    ("sigkill_self", "no normal exit"),
    ("before_after_main", "a dangling pointer meets a reused address"),
    ("many_threads", "a dangling pointer meets a reused address"),
    ("signal_altstack", "stale pointers on an alternate stack"),
    ("jemalloc_linked", "stale pointers in the allocator's own memory"),
    ("huge_blocks", "chance numbers point into huge blocks"),
    ("cross_thread_reuse", "valgrind finds a stale pointer"),
    ("cxx_plugin", "valgrind finds a stale pointer"),
    ("cxx_bad_alloc", "valgrind cannot throw from `new`"),
    ("pvalloc", "valgrind refuses the call"),
];

/// Lost bytes and blocks, and reachable blocks. The tracer's thread-local makes glibc's table of
/// those a little larger, so the reachable bytes differ.
fn by_valgrind(project: &Project, name: &str) -> [i64; 3] {
    let flags = "--run-libc-freeres=no --run-cxx-freeres=no --fair-sched=yes --log-file=log";
    project.run(&format!("valgrind {flags} ./{name}; test -s log"));
    let log = project.read("log").replace(',', "");
    let sum = |kinds: [&str; 2], word: usize| {
        let lines = kinds.iter().filter_map(|kind| Some(log.split_once(kind)?.1));
        lines.map(|rest| rest.split(' ').nth(word).unwrap().parse::<i64>().unwrap()).sum()
    };
    let lost = ["definitely lost: ", "indirectly lost: "];
    [sum(lost, 0), sum(lost, 3), sum(["possibly lost: ", "still reachable: "], 3)]
}

/// Tells whether it was also compared with valgrind.
fn check(path: &Path, has_valgrind: bool) -> bool {
    let (name, source) =
        (path.file_stem().unwrap().to_str().unwrap(), std::fs::read_to_string(path).unwrap());
    let lines = |key: &'static str| {
        source.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(key))
    };
    let (compiler, file) =
        if path.extension().unwrap() == "cpp" { ("g++", "case.cpp") } else { ("gcc", "case.c") };
    let project = Project::empty().with(file, &source);
    for plugin in lines("plugin: ") {
        project.run(&format!("{compiler} -shared -fPIC {file} -o {plugin}"));
    }
    project.run(&format!("{compiler} {file} -o {name} {}", lines("flags:").next().unwrap()));
    let expected = numbers(lines("expect: ").next().unwrap());
    let mut is_compared = false;
    for _ in 0..if RACY.contains(&name) { 5 } else { 1 } {
        let outcome = project.heapcheck(&format!("run -- ./{name}")).exits(if expected[2] == 0 {
            0
        } else {
            3
        });
        let check = &outcome.checks()[0];
        assert_eq!(outcome.processes()[0]["exit"], expected[2], "{name}");
        assert_eq!(
            live_below(check, |function| function.starts_with("planted_leak")),
            (expected[0], expected[1]),
            "{name}"
        );
        for line in lines("expect-site: ") {
            let is_it =
                |function: &str| function.split(['.', '(']).next() == line.split(' ').next();
            assert_eq!(
                <[i64; 2]>::from(live_below(check, is_it)),
                *numbers(line),
                "{name}: {line}"
            );
        }
        let is_alike = UNLIKE_VALGRIND.iter().all(|(unlike, _)| *unlike != name);
        if let ([process], true) = (outcome.processes(), has_valgrind && is_alike && !is_compared) {
            let ours = [("lost", "bytes"), ("lost", "blocks"), ("reachable", "blocks")];
            let ours = ours.map(|(kind, unit)| process[kind][unit].as_i64().unwrap());
            assert_eq!(ours, by_valgrind(&project, name), "{name}");
            is_compared = true;
        }
    }
    is_compared
}

#[test]
fn every_program_is_exact_and_loses_what_valgrind_says() {
    let jemalloc =
        isolated("gcc").arg("-print-file-name=libjemalloc.so.2").output().unwrap().stdout;
    let (mut checked, mut compared) = (0, 0);
    let has_valgrind = has_tool("valgrind --version", "the scan against valgrind");
    for path in fixture("programs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.ends_with("jemalloc_linked.cpp") && !jemalloc.starts_with(b"/") {
            skip("a program linked to jemalloc, which needs libjemalloc2");
        } else if !path.ends_with("README.md") {
            compared += i32::from(check(&path, has_valgrind));
            checked += 1;
        }
    }
    assert!(checked > 30 && (compared >= 15 || !has_valgrind));
}
