//! Has cargo build one binary or example of the workspace.

use anyhow::Result;

use super::binaries;
use super::cargo::Cargo;
use super::config::Config;
use super::debug_info::MissingDebugInfo;
use super::launch;
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::model::loop_spec::CargoTarget;
use crate::observe::executable;

/// Builds the target, and returns how `cargo run` would start it. The inner error says why the
/// program cannot be measured; the outer one ends the command.
pub fn build(
    cargo: &Cargo,
    config: &Config,
    target: &CargoTarget,
) -> Result<Result<Launch, MeasureError>> {
    let mut selection = Vec::new();
    if let Some(package) = &target.package {
        selection.extend(["--package", package]);
    }
    selection.extend([target.flag, &target.name]);
    let built = cargo.visible_build("build", &selection)?;
    // For another platform the runner would be the user's, and really run the program.
    if let Some(path) = binaries::executable_named(&built.stdout, &target.name)
        && let Err(error) = executable::inspect(&path)
    {
        return Ok(Err(error));
    }
    let (launches, output) = launch::query(cargo, "run", &selection, &[])?;
    let failure = binaries::build_failure(&output.stderr)?;
    let Some(launch) = launches.into_iter().next() else { return Ok(Err(failure)) };
    Ok(MissingDebugInfo::of(&launch, config).for_budget.map_or(Ok(launch), Err))
}
