//! The tracer is exact on the awkward C and C++ programs in `fixtures/programs`.

use std::path::Path;

use crate::command::{fixture, isolated, live_below, skip};
use crate::project::Project;

/// Races decide these.
const RACY: [&str; 3] = ["fork_threads", "dlopen_race", "cross_thread_reuse"];

fn numbers(line: &str) -> Vec<i64> {
    line.split(' ').filter_map(|word| word.split_once('=')?.1.parse().ok()).collect()
}

fn check(path: &Path) {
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
    }
}

#[test]
fn every_program_is_exact() {
    let jemalloc =
        isolated("gcc").arg("-print-file-name=libjemalloc.so.2").output().unwrap().stdout;
    let mut checked = 0;
    for path in fixture("programs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.ends_with("jemalloc_linked.cpp") && !jemalloc.starts_with(b"/") {
            skip("a program linked to jemalloc, which needs libjemalloc2");
        } else if !path.ends_with("README.md") {
            check(&path);
            checked += 1;
        }
    }
    assert!(checked > 30);
}
