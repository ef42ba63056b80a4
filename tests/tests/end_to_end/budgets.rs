//! Budgets for tests, types and runs.

use serde_json::Value;

use crate::command::{Outcome, findings, in_crates};
use crate::project::Project;

const GENEROUS: &str = "[defaults]\npeak = '1 GiB'\n";

/// Live, peak, allocated, allocations.
fn figures(check: &Value) -> [i64; 4] {
    let process = &check["processes"][0];
    [&process["live"]["bytes"], &process["peak"], &process["allocated"], &process["allocations"]]
        .map(|figure| figure.as_i64().unwrap())
}

fn exact(config: &str, status: i32) -> Outcome {
    in_crates("test -p figures --exact exact").config(config).exits(status)
}

#[test]
fn figures_are_exact_and_leave_out_the_harness() {
    let outcome = in_crates("test -p figures exact nothing many").config(GENEROUS).exits(0);
    assert_eq!(figures(outcome.check("exact")), [5000, 3000, 5000, 3]);
    assert_eq!(figures(outcome.check("exact_on_a_named_thread")), [5000, 3000, 5000, 3]);
    assert_eq!(figures(outcome.check("nothing")), [0; 4]);
    assert_eq!(figures(outcome.check("many")), [0, 110, 1_000_100, 100_001]);
}

#[test]
fn printing_a_backtrace_is_not_the_tests_doing() {
    let with = |backtrace| {
        figures(
            in_crates("test -p figures panics")
                .config(GENEROUS)
                .env("RUST_BACKTRACE", backtrace)
                .exits(0)
                .check("panics"),
        )
    };
    assert_eq!(with("0"), with("1"));
}

#[test]
fn each_budget_holds_to_the_byte() {
    exact("[defaults]\nlive = 5000\npeak = 3000\nallocated = 5000\nallocations = 3", 0);
    let outcome =
        exact("[defaults]\nlive = 4999\npeak = 2999\nallocated = 4999\nallocations = 2", 1);
    assert_eq!(findings(outcome.check("exact")), ["budget"; 4]);
    outcome
        .says("`peak` is 3,000 B, over its budget of 2,999 B")
        .says("heapcheck.toml:3\n")
        .says(" 3 | peak = 2999")
        .says("most: 3,000 B of Vec<u8> in figures::bytes at figures/src/lib.rs:12")
        .says("2,000 B of Vec<u64> in figures::inlined_words");
}

#[test]
fn a_peak_is_tracked_only_on_demand() {
    let process = exact("[defaults]\nallocated = '1 MiB'", 0).processes()[0].clone();
    assert!(process["peak"].is_null() && process["allocated"] == 5000, "{process}");
}

#[test]
fn a_test_that_runs_once_is_held_to_that_run() {
    for (test, settings) in [("exact_but_only_once", ""), ("exact", "repeat = false")] {
        let once = |peak| {
            in_crates(&format!("test -p figures --exact {test}"))
                .config(&format!("[defaults]\npeak = {peak}\n{settings}"))
        };
        let within = once(8000).exits(3);
        assert_eq!(
            figures(within.says("held to its budgets on one run").check(test)),
            [5000, 8000, 10_000, 4]
        );
        once(7999).exits(1).says("`peak` is 8,000 B").says("those of its first run");
    }
}

#[test]
fn a_type_has_budgets_of_its_own() {
    let of_words = |keys: &str| format!("[[type]]\nname = 'Vec<u64>'\n{keys}");
    exact(&of_words("peak = 2000\nlive = 0\nallocations = 1"), 0);
    exact(&of_words("peak = 1999"), 1).says("`peak` for `Vec<u64>` is 2,000 B");
    let grows = |symbols: u32| {
        let config =
            format!("[defaults]\ngrowth = 10\n[[type]]\nname = 'Box<Symbol>'\ngrowth = {symbols}");
        in_crates("test -p figures interns_and_leaks").config(&config)
    };
    grows(32).exits(0);
    grows(31).exits(1).says("`Box<Symbol>` grows by 32 B per iteration, over its budget of 31 B");
}

#[test]
fn a_stripped_test_cannot_be_held_to_a_budget() {
    let project = Project::library(crate::project::CLEAN_TEST).with("heapcheck.toml", GENEROUS);
    project
        .heapcheck("test")
        .env("CARGO_PROFILE_DEV_STRIP", "symbols")
        .exits(3)
        .says("has no symbols");
}

#[test]
fn a_run_takes_budgets_as_flags_for_each_process() {
    let source = "#include <stdlib.h>
        int main(void) {
            for (int i = 0; i < 100000; i++) free(malloc(8));
            void *held = malloc(1000); free(malloc(2000)); return !held;
        }";
    let project = Project::empty().with_program("app", source, "");
    let within = project
        .heapcheck("run --live 1000 --peak 3000 --allocated 803000 --allocations 100002 -- ./app")
        .exits(0);
    assert_eq!(figures(&within.checks()[0]), [1000, 3000, 803_000, 100_002]);
    let over = project
        .heapcheck("run --live 999 --peak 2999 --allocated 802999 --allocations 100001 -- ./app")
        .exits(1);
    assert_eq!(
        findings(&over.says("(--peak)").checks()[0]),
        ["budget", "budget", "budget", "budget", "lost"]
    );
    let child =
        project.heapcheck("run --allocations 100001 -- sh -c").arg("env -i ./app; true").exits(1);
    child.says("in `app` (pid");
    project.heapcheck("run --growth 1 -- ./app").exits(2).says("--live");
}

#[test]
fn a_peak_before_exec_or_a_kill_counts() {
    let source = "#include <signal.h>\n#include <stdlib.h>\n#include <unistd.h>
        int main(int count, char **words) {
            free(malloc(5000000));
            if (count > 1) execvp(words[1], words + 1);
            return raise(SIGKILL);
        }";
    let project = Project::empty().with_program("app", source, "");
    project.heapcheck("run --peak 1MB -- ./app true").exits(1).says("`peak` is 4.8 MiB");
    project.heapcheck("run --peak 1MB -- ./app").exits(1).says("`peak` is 4.8 MiB").says("SIGKILL");
}

#[test]
fn without_debug_info_a_types_budget_is_an_error_and_no_blanket_entry_is_offered() {
    let project = Project::library(crate::project::LEAKING_TEST);
    let stderr = project.heapcheck("test --release").exits(1).says("no debug info").stderr.clone();
    assert!(!stderr.contains("[[allow]]"), "{stderr}");
    project.write("heapcheck.toml", "[[type]]\nname = 'Vec<Token>'\npeak = 1");
    project.heapcheck("test --release").exits(3).says("no debug info to tell types by");
}

#[test]
fn an_empty_rust_program_keeps_nothing_and_a_run_warns_of_idle_entries() {
    let project = Project::library("")
        .with("src/main.rs", "fn main() {}")
        .with("other.toml", "[[type]]\nname = 'A'\nstack = ['b']");
    project
        .heapcheck("run --bin app --live 0 --config-file other.toml")
        .exits(0)
        .says("other.toml:2 matches no site");
}
