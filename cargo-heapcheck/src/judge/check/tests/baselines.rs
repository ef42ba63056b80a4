use insta::assert_snapshot;

use super::given::*;
use crate::judge::baseline::Lines;
use crate::judge::{Assessment, Review};
use crate::model::baseline::BaselineFile;
use crate::model::baseline::BaselineMode::{self, Accept, Compare};
use crate::model::baseline::BaselineState::{Exceeded, Loose, Matches, Missing, Written};
use crate::model::error::{BaselineFault, MeasureError};
use crate::model::measurement::Deadline;

fn given() -> Given {
    let mut given = Given::default();
    given.settings.baseline = true;
    given
}

fn file() -> BaselineFile {
    BaselineFile {
        path: "app.snap".into(),
        shown: "app.snap".to_owned(),
        check: "app tests::works".to_owned(),
        build: "test".to_owned(),
        accept: "cargo heapcheck accept".to_owned(),
    }
}

fn allocating(values: &[f64]) -> Assessment {
    given().assess(&test(decided(process("app", 16, 0).allocating(values), Deadline::Ahead)))
}

/// The baseline of a test that allocates 1,000 bytes.
fn stored() -> Option<Lines> {
    Some(Review::new(&mut allocating(&[1000.0]), &file(), None, Accept, 0.05).updated().clone())
}

fn reviewed(
    values: &[f64],
    stored: Option<Lines>,
    mode: BaselineMode,
    written: Result<Option<String>, MeasureError>,
) -> String {
    let (mut assessment, file) = (allocating(values), file());
    Review::new(&mut assessment, &file, stored, mode, 0.05).conclude(&mut assessment, written);
    let outcome = given().conclude(assessment);
    let diff = outcome.details.baseline.iter().flat_map(|baseline| baseline.diff.clone());
    Vec::from_iter([words(outcome.clone())].into_iter().chain(diff)).join("\n")
}

#[test]
fn the_state_follows_from_the_change_and_the_mode() {
    let state = |bytes, stored, mode| {
        Review::new(&mut allocating(&[bytes]), &file(), stored, mode, 0.05).state()
    };
    let cases = [(1050.0, Matches, Matches), (1051.0, Exceeded, Written), (900.0, Loose, Written)];
    for (bytes, in_comparing, in_accepting) in cases {
        assert_eq!(state(bytes, stored(), Compare), in_comparing, "{bytes}");
        assert_eq!(state(bytes, stored(), Accept), in_accepting, "{bytes}");
    }
    assert_eq!((state(1000.0, None, Compare), state(1000.0, None, Accept)), (Missing, Written));
}

#[test]
fn only_a_rise_or_a_missing_file_fails() {
    assert_snapshot!(reviewed(&[2000.0], stored(), Compare, Ok(None)), @"
    Fail: `void*` in `app::log_in` is over its baseline: `allocated` went from 1,000 B to 2,000 B
    -app::log_in | void* | live 0 B | peak 0 B | allocated 1000 B | allocations 0 | growth 0 B
    +app::log_in | void* | live 0 B | peak 0 B | allocated 2000 B | allocations 0 | growth 0 B
    ");
    assert_snapshot!(reviewed(&[1000.0], None, Compare, Ok(None)), @"
    Fail: its baseline is missing
    +app::log_in | void* | live 0 B | peak 0 B | allocated 1000 B | allocations 0 | growth 0 B
    ");
    assert_snapshot!(reviewed(&[500.0], stored(), Compare, Ok(None)), @"
    Pass: does not grow; its baseline can be tightened in 1 line
    -app::log_in | void* | live 0 B | peak 0 B | allocated 1000 B | allocations 0 | growth 0 B
    +app::log_in | void* | live 0 B | peak 0 B | allocated 500 B | allocations 0 | growth 0 B
    ");
    assert_snapshot!(reviewed(&[1000.0, 3000.0, 1000.0], stored(), Compare, Ok(None)), @"
    Pass: does not grow
    note: in fewer than half of the iterations, `void*` in `app::log_in` is over its baseline: `allocated` went from 1,000 B to 3,000 B; a budget holds in all
    ");
}

#[test]
fn a_change_is_measured_in_three_processes_unless_it_goes_away() {
    let file = file();
    let mut review = Review::new(&mut allocating(&[2000.0]), &file, stored(), Compare, 0.05);
    for _ in 0..2 {
        assert!(review.wants_another_process());
        review.add_process(allocating(&[2000.0]));
    }
    assert!(!review.wants_another_process());

    let mut review = Review::new(&mut allocating(&[2000.0]), &file, stored(), Compare, 0.05);
    review.add_process(allocating(&[1000.0, 1000.0]));
    assert_eq!((review.wants_another_process(), review.state()), (false, Matches));
}

#[test]
fn a_file_that_cannot_be_written_is_an_error_unless_the_check_has_failed() {
    let full = || {
        let fault = BaselineFault::Unwritable { cause: "no space".to_owned(), is_disk_full: true };
        Err(MeasureError::Baseline { file: "app.snap".to_owned(), accept: String::new(), fault })
    };
    assert_snapshot!(reviewed(&[2000.0], stored(), Accept, full()), @"
    Error: cannot write app.snap: no space
    help: free some space
    ");
    assert_snapshot!(reviewed(&[2000.0], stored(), BaselineMode::Propose, full()), @"
    Fail: `void*` in `app::log_in` is over its baseline: `allocated` went from 1,000 B to 2,000 B
    note: cannot write app.snap: no space; free some space
    -app::log_in | void* | live 0 B | peak 0 B | allocated 1000 B | allocations 0 | growth 0 B
    +app::log_in | void* | live 0 B | peak 0 B | allocated 2000 B | allocations 0 | growth 0 B
    ");
}

#[test]
fn the_figures_of_a_leak_are_no_baseline() {
    let leaking = decided(process("app", 300, 40).allocating(&[40.0]), Deadline::Reached);
    assert!(!given().assess(&test(leaking)).has_baseline_figures());
}
