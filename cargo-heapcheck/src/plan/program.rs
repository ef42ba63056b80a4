//! Has cargo build one binary or example of the workspace.

use anyhow::Result;

use super::binaries;
use super::cargo::{self, Cargo};
use super::launch;
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::model::loop_spec::CargoTarget;
use crate::observe::executable;
use crate::os::child::Errors;

/// Builds it, and gives how `cargo run` would start it.
pub fn build(cargo: Cargo, target: &CargoTarget) -> Result<Result<Launch, MeasureError>> {
    let package = target.package.iter().flat_map(|package| ["--package", package]);
    let (name, selection) =
        (&target.name, Vec::from_iter(package.chain([target.flag, &target.name])));
    let built = cargo::run(
        cargo.building("build").args(&selection).arg("--message-format=json-render-diagnostics"),
        Errors::Shown,
    )?;
    // For another platform the runner would be the user's, and really run the program.
    if let Some(path) = binaries::executable_named(&built.stdout, name)
        && let Err(error) = executable::inspect(&path)
    {
        return Ok(Err(error));
    }
    let (launches, output) = launch::ask(
        cargo.silently_building("run").args(&selection).arg("--color=never"),
        Errors::Captured,
    )?;
    let failure = binaries::build_failure(&output.stderr)?;
    Ok(launches.into_iter().next().ok_or(failure))
}
