//! Types from debug info, from rules, and from Mozilla's `types.dat`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::command::{fixture, functions, in_crates, sites, text};
use crate::project::Project;

fn types_below<'a>(check: &'a Value, function: &str) -> Vec<&'a str> {
    let is_it = |name: &str| name.split("::{").next() == Some(function);
    let below = sites(check).filter(|site| functions(site).any(is_it));
    Vec::from_iter(BTreeSet::from_iter(below.map(|site| text(&site["type"]))))
}

#[test]
fn each_container_is_named_from_debug_info() {
    let outcome = in_crates("test -p types --max-iterations 256").exits(1);
    let source = std::fs::read_to_string(fixture("crates/types/src/lib.rs")).unwrap();
    let lines: Vec<&str> = source.lines().collect();
    let cases = lines.windows(2).filter_map(|pair| {
        Some((
            pair[0].strip_prefix("    // ")?,
            pair[1].strip_prefix("    fn ")?.split('(').next()?,
        ))
    });
    assert!(cases.clone().count() > 30);
    for (expected, function) in cases {
        assert_eq!(
            types_below(outcome.check("leaks"), &format!("types::{function}")),
            [expected],
            "{function}"
        );
    }
    assert!(sites(outcome.check("leaks")).all(|site| site["type_is_approximate"].is_null()));
}

#[test]
fn in_optimised_code_a_name_is_approximate_and_a_rule_finds_an_inlined_function() {
    let rule = "[defaults]\nallocated = 0\n[[type]]\nname = 'Words'\nstack = ['figures::inlined_*', '...', 'figures::exact']";
    let outcome = in_crates("test -p figures --release --exact exact").config(rule).exits(1);
    let types = sites(outcome.check("exact"))
        .map(|site| (text(&site["type"]), site["type_is_approximate"] == true));
    assert_eq!(Vec::from_iter(types), [("Vec<u8>", true), ("Words", false)]);
}

#[test]
fn a_rule_finds_an_inlined_function_by_line_tables_alone() {
    let source = "#[inline(always)]\nfn open() -> Box<u64> { Box::new(7) }\n#[test]\nfn opens() { std::hint::black_box(open()); }";
    let project = Project::library(source).with(
        "heapcheck.toml",
        "[[type]]\nname = 'Session'\nstack = ['app::open']\nallocations = 0",
    );
    let outcome =
        project.heapcheck("test").env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only").exits(1);
    outcome.says("`allocations` for `Session` is 1 block, over its budget of 0 blocks");
}

const PROGRAM: &str = "#include <stdlib.h>
void *grow(int size) { return malloc(size); }
void *table_add(void) { return grow(1); }
void *table_index(void) { return grow(2); }
void *wrapped(void) { return malloc(3); }
int main(void) { return !(table_add() && table_index() && grow(4) && wrapped()); }";

#[test]
fn types_dat_names_what_has_no_other_name() {
    let project = Project::empty()
        .with_program("app", PROGRAM, "")
        .with("types.dat", "\u{feff}<Buffer>\r\ngrow\r\n\r\n<Table>\r\ngrow\r\n~^table_\r\n\r\n<Never>\r\nmain\r\n")
        .with("heapcheck.toml", "import.types = ['types.dat']\n[[type]]\nname = 'Index'\nstack = ['grow', 'table_index']");
    let outcome = project.heapcheck("run -- ./app").exits(0);
    let types: Vec<&str> = sites(&outcome.checks()[0]).map(|site| text(&site["type"])).collect();
    assert_eq!(types, ["Buffer", "void*", "Index", "Table"]);
    project.write("types.dat", "<A>\n~(");
    project
        .heapcheck("run -- ./app")
        .exits(2)
        .says("types.dat:2:1")
        .says("not a regular expression");
}
