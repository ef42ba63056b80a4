//! Asks a test binary for the names of its tests.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::binaries::Binary;
use crate::model::checks::Skip;
use crate::model::error::MeasureError;
use crate::model::harness::Harness;
use crate::observe::executable;
use crate::os::child::{self, Errors};
use crate::os::interrupt;

const LIMIT: Duration = Duration::from_secs(120);

/// A harness that knows nothing of listing runs its tests instead.
const LIMIT_FOR_UNKNOWN: Duration = Duration::from_secs(15);

pub enum Listing {
    /// Each name, whether it is ignored, and what keeps all of them from being traced.
    Tests(Vec<(String, bool)>, Harness, Option<MeasureError>),
    Skipped(Skip),
    Failed(MeasureError),
}

pub fn list(binary: &Binary) -> Result<Listing> {
    let path = binary.launch.path();
    let harness =
        if binary.target.has_harness() { Harness::Libtest } else { executable::harness(&path) };
    let untraceable = executable::inspect_test(&path).err();
    let listed = names(binary, harness, None).and_then(|all| {
        let ignored =
            if all.is_empty() { Vec::new() } else { names(binary, harness, Some("--ignored"))? };
        let ignored: HashSet<String> = ignored.into_iter().collect();
        Ok(Vec::from_iter(all.into_iter().map(|name| (name.clone(), ignored.contains(&name)))))
    });
    interrupt::check()?;
    Ok(match (listed, harness) {
        (Ok(tests), Harness::Other) if tests.is_empty() => {
            Listing::Skipped(Skip::Unlisted { cause: None })
        }
        (Err(error), Harness::Other) => {
            let cause = format!("{error:#}").lines().next().unwrap_or_default().to_owned();
            Listing::Skipped(Skip::Unlisted { cause: Some(cause) })
        }
        (Ok(tests), _) => Listing::Tests(tests, harness, untraceable),
        (Err(error), _) => Listing::Failed(
            untraceable
                .unwrap_or_else(|| MeasureError::ListingFailed { cause: format!("{error:#}") }),
        ),
    })
}

fn names(binary: &Binary, harness: Harness, flag: Option<&str>) -> Result<Vec<String>> {
    let limit = if harness == Harness::Other { LIMIT_FOR_UNKNOWN } else { LIMIT };
    let mut command = binary.launch.command();
    let output = child::output(
        command.args(["--list", "--format", "terse"]).args(flag),
        Errors::Captured,
        limit,
    )?;
    ensure!(
        output.status.success(),
        "it {}: {}",
        crate::model::exit::describe_end(output.status),
        output.stderr.trim()
    );
    let is_entry =
        |line: &str| [": test", ": bench", ": benchmark"].iter().any(|end| line.ends_with(end));
    ensure!(
        harness != Harness::Other || output.stdout.lines().all(is_entry),
        "it prints something else"
    );
    Ok(output
        .stdout
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .map(str::to_owned)
        .collect())
}
