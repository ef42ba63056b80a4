//! The ledger agrees with a model, and its reader survives whatever a program writes to it.
//!
//! `HEAPCHECK_FUZZ_ROUNDS` lengthens these tests. A round's number is its seed.

use std::collections::BTreeMap;

use crate::command::{builds, fixture, functions, in_crates, sites};
use crate::project::Project;

/// One in every `cost` rounds.
fn seeds(cost: u32) -> std::ops::Range<u32> {
    0..std::env::var("HEAPCHECK_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap()) / cost
}

#[test]
fn random_allocations_on_several_threads_agree_with_a_model() {
    let source = std::fs::read_to_string(fixture("ledger/model.c")).unwrap();
    let project = Project::empty()
        .with_program("plain", &source, "-pthread -fno-builtin")
        .with_program("optimised", &source, "-pthread -fno-builtin -O2");
    for seed in seeds(250) {
        let program = ["plain", "optimised"][seed as usize % 2];
        let outcome = project.heapcheck(&format!("run -- ./{program} {seed}")).exits(0);
        let mut live: BTreeMap<String, [i64; 2]> = BTreeMap::new();
        for site in sites(&outcome.checks()[0]) {
            let callers =
                Vec::from_iter(functions(site).filter_map(|name| name.strip_prefix("via_")));
            let sums = live.entry(callers.into_iter().rev().collect()).or_default();
            sums[0] += site["live"]["bytes"].as_i64().unwrap();
            sums[1] += site["live"]["blocks"].as_i64().unwrap();
        }
        live.remove("");
        let measured =
            live.iter().map(|(chain, [bytes, blocks])| format!("{chain} {bytes} {blocks}"));
        let mut expected = Vec::from_iter(outcome.stdout.lines());
        expected.sort();
        assert!(expected.len() > 100);
        assert_eq!(Vec::from_iter(measured), expected, "with seed {seed}");
    }
}

#[test]
fn a_program_that_scribbles_on_its_ledger_cannot_crash_the_command() {
    let project = Project::empty();
    in_crates("run -p scribbler --bin scribbler").env("SEED", "0").ends();
    let (program, mut errors) = (builds("crates").join("debug/scribbler"), 0);
    for seed in seeds(25) {
        let command = match seed % 5 {
            0 => in_crates("test -p scribbler --max-iterations 40")
                .config("[defaults]\ntimeout = '2s'\npeak = '1 GiB'"),
            1 => project.heapcheck("run --peak 1GiB --").arg(&program),
            2 => project.heapcheck("run --record heap.db --").arg(&program),
            _ => project.heapcheck("run --").arg(&program),
        };
        let (status, outcome) = command.env("SEED", seed.to_string()).ends();
        let has_survived = matches!(status, Some(0 | 1 | 3)) && outcome.checks().len() == 1;
        assert!(has_survived, "{status:?} with seed {seed}:\n{}", outcome.stderr);
        errors += usize::from(outcome.stderr.contains("overwritten the tracer's ledger"));
    }
    assert!(errors > 0, "the scribbler does not reach the ledger");
}
