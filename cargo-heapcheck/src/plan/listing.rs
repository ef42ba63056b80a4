//! Asks a test binary for the names of its tests.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::binaries::Binary;
use crate::model::checks::Skip;
use crate::model::error::MeasureError;
use crate::model::exit::describe_end;
use crate::model::harness::Harness;
use crate::observe::executable;
use crate::os::interrupt;
use crate::os::untraced::{self, Errors};

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The time limit for an unknown harness, which may run its tests when asked to list them.
const TIME_LIMIT_FOR_UNKNOWN: Duration = Duration::from_secs(15);

/// A binary's answer to `--list`.
pub enum Listing {
    Tests {
        tests: Vec<ListedTest>,
        harness: Harness,
        /// What keeps all of the tests from being traced.
        untraceable: Option<MeasureError>,
    },
    /// The binary has a harness of its own, which lists no tests.
    Skipped(Skip),
    Failed(MeasureError),
}

pub struct ListedTest {
    pub name: String,
    pub is_ignored: bool,
}

/// Lists the tests of a binary. It fails only if the command is interrupted.
pub fn list(binary: &Binary) -> Result<Listing> {
    let path = binary.launch.path();
    if let Some(name) = binary.doctest.clone() {
        let (tests, untraceable) =
            (vec![ListedTest { name, is_ignored: false }], executable::inspect(&path).err());
        return Ok(Listing::Tests { tests, harness: Harness::Doctest, untraceable });
    }
    let harness =
        if binary.target.has_harness() { Harness::Libtest } else { executable::harness(&path) };
    let untraceable = executable::inspect_test(&path, harness).err();
    let listed = listed_tests(binary, harness);
    interrupt::check()?;
    Ok(match (listed, harness) {
        (Ok(tests), Harness::Other) if tests.is_empty() => {
            Listing::Skipped(Skip::Unlisted { cause: None })
        }
        (Err(error), Harness::Other) => {
            let cause = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
            Listing::Skipped(Skip::Unlisted { cause: Some(cause) })
        }
        (Ok(tests), _) => Listing::Tests { tests, harness, untraceable },
        (Err(error), _) => {
            let cause = format!("{error:#}");
            Listing::Failed(untraceable.unwrap_or(MeasureError::ListingFailed { cause }))
        }
    })
}

fn listed_tests(binary: &Binary, harness: Harness) -> Result<Vec<ListedTest>> {
    let all = names(binary, harness, &[])?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    let ignored: HashSet<String> = names(binary, harness, &["--ignored"])?.into_iter().collect();
    let tests =
        all.into_iter().map(|name| ListedTest { is_ignored: ignored.contains(&name), name });
    Ok(tests.collect())
}

/// Runs the binary with `--list` and `flags`, and returns the names of the tests that it prints.
fn names(binary: &Binary, harness: Harness, flags: &[&str]) -> Result<Vec<String>> {
    let limit = if harness == Harness::Other { TIME_LIMIT_FOR_UNKNOWN } else { TIME_LIMIT };
    let mut command = binary.launch.command();
    command.args(["--list", "--format", "terse"]).args(flags);
    let output = untraced::output(&mut command, Errors::Captured, limit)?;
    ensure!(
        output.status.success(),
        "it {}: {}",
        describe_end(output.status),
        output.stderr.trim()
    );
    if harness == Harness::Other {
        ensure!(output.stdout.lines().all(is_listing_line), "it prints something else");
    }
    let names = output.stdout.lines().filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(str::to_owned).collect())
}

fn is_listing_line(line: &str) -> bool {
    [": test", ": bench", ": benchmark"].iter().any(|end| line.ends_with(end))
}
