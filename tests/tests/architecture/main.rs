//! Holds the source to the tables of `docs/architecture.md`, and finds circles of imports.

mod circles;
mod rules;
mod source;

use std::path::{Path, PathBuf};

use rules::Rules;
use source::Crate;

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn architecture() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    let command = Crate::read(&repository().join("cargo-heapcheck/src"));
    let mut faults = Rules::read(&page).faults(&command);
    faults.extend(circles::find(&command));
    for folder in ["heapcheck/src", "heapcheck/tracer/src"] {
        faults.extend(circles::find(&Crate::read(&repository().join(folder))));
    }
    assert!(faults.is_empty(), "the source breaks docs/architecture.md:\n{}", faults.join("\n"));
}

const PAGE: &str = "
| Folder | Holds | May import |
|---|---|---|
| `model` | Types | nothing |
| `judge` | Verdicts | `model` |
| `drive` | Processes | `model`, `judge::progress` |

| Name | May be used in |
|---|---|
| `model::Outcome::decided` | `judge` |
| `std::time::Instant` | all but `judge` |
";

/// Returns the faults of a crate with the folders of `PAGE`, some of whose files are given.
fn faults(files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let defaults = [
        ("lib.rs", "mod drive; mod judge; mod model;"),
        ("model.rs", ""),
        ("drive.rs", ""),
        ("judge/mod.rs", "mod growth; pub mod progress; pub use self::growth::Growth;"),
        ("judge/growth.rs", ""),
        ("judge/progress.rs", ""),
    ];
    std::fs::create_dir(folder.path().join("judge")).unwrap();
    for (name, text) in defaults.iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let source = Crate::read(folder.path());
    [Rules::read(PAGE).faults(&source), circles::find(&source)].concat()
}

#[test]
fn a_wrong_import_is_found_however_it_is_written() {
    let ways = [
        "use crate::judge::Growth;",
        "use crate::{judge::{progress::goes_on, Growth as Gain}};",
        "fn f() { super::judge::Growth::new(); }",
        "fn f() { println!(\"{}\", crate::judge::Growth::ZERO); }",
    ];
    for text in ways {
        let faults = faults(&[("drive.rs", text)]);
        assert!(
            faults.len() == 1 && faults[0].contains("drive may not import judge::Growth"),
            "{text}: {faults:?}"
        );
    }
}

#[test]
fn allowed_imports_and_unit_tests_are_no_fault() {
    let text = "use crate::judge::progress; use std::time::Instant; fn f() { progress::goes_on(); }
        #[cfg(test)] mod tests { use crate::judge::Growth; }";
    assert_eq!(faults(&[("drive.rs", text)]), [""; 0]);
}

#[test]
fn a_reserved_name_is_found_through_its_import() {
    let decides = "use crate::model::Outcome; fn f() { Outcome::decided(); }";
    assert_eq!(
        faults(&[("drive.rs", decides)]),
        ["drive: drive may not use model::Outcome::decided"]
    );
    let clock = "use std::time::{Duration, Instant};";
    assert_eq!(
        faults(&[("judge/growth.rs", clock)]),
        ["judge::growth: judge may not use std::time::Instant"]
    );
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let files = [
        ("judge/growth.rs", "use super::progress::goes_on;"),
        ("judge/progress.rs", "use super::Growth;"),
    ];
    assert_eq!(
        faults(&files),
        ["a circle of imports: judge::growth → judge::progress → judge::growth"]
    );
}

#[test]
fn a_folder_without_a_row_is_a_fault() {
    let files = [("lib.rs", "mod drive; mod judge; mod misc; mod model;"), ("misc.rs", "")];
    assert_eq!(faults(&files), ["misc has no row in the table of folders"]);
}
