//! Finds the limit that the user has set on how many checks run at once.

use std::ffi::OsStr;
use std::num::NonZeroUsize;

use anyhow::Result;

use super::binaries::Built;
use crate::model::error::usage;

const VARIABLE: &str = "RUST_TEST_THREADS";

/// Returns the limit of `--test-threads`, or else the lowest that libtest would find in the
/// environment of a test binary. Cargo's `[env]` and build scripts add to that environment. Without
/// a test binary, the command's own environment counts.
pub fn limit(flag: Option<NonZeroUsize>, built: &Built) -> Result<Option<NonZeroUsize>> {
    if flag.is_some() {
        return Ok(flag);
    }
    if built.binaries.is_empty() {
        return std::env::var_os(VARIABLE).map(|value| parse(&value)).transpose();
    }
    let values = built.binaries.iter().filter_map(|binary| binary.launch.variable(VARIABLE));
    let limits: Vec<NonZeroUsize> = values.map(|value| parse(value)).collect::<Result<_>>()?;
    Ok(limits.into_iter().min())
}

fn parse(value: &OsStr) -> Result<NonZeroUsize> {
    value.to_string_lossy().parse().map_err(|_| {
        usage(format!(
            "{VARIABLE} is `{}`, which is not a number above 0\nhelp: correct it in the environment or under [env] in cargo's configuration, or pass --test-threads",
            value.display()
        ))
    })
}
