//! Has cargo build one binary or example of the workspace.

use anyhow::Result;

use super::binaries;
use super::cargo::{self, Cargo};
use super::launch::{self, Launch};
use super::recipe::CargoTarget;
use crate::check::Obstacle;
use crate::observe::executable;
use crate::status::usage;
use crate::system::child::Errors;

/// Builds it, and gives how `cargo run` would start it.
pub fn build(cargo: Cargo, target: &CargoTarget) -> Result<Result<Launch, Obstacle>> {
    let package = target.package.iter().flat_map(|package| ["--package", package]);
    let (name, selection) =
        (&target.name, Vec::from_iter(package.chain([target.flag, &target.name])));
    let built = cargo::run(
        cargo.building("build").args(&selection).arg("--message-format=json-render-diagnostics"),
        Errors::Shown,
    )?;
    // For another platform the runner would be the user's, and really run the program.
    if let Some(path) = binaries::executable_named(&built.stdout, name)
        && let Err(obstacle) = executable::inspect(&path)
    {
        return Ok(Err(obstacle));
    }
    let (launches, output) = launch::ask(
        cargo.silently_building("run").args(&selection).arg("--color=never"),
        Errors::Captured,
    )?;
    if binaries::is_about_the_selection(&binaries::first_error(&output.stderr)) {
        return Err(usage("cargo refused the selection; its message is above"));
    }
    let failure = || {
        Obstacle::new(
            format!("the build failed{}", binaries::first_error(&output.stderr)),
            "fix the build; cargo's messages are above",
        )
    };
    Ok(launches.into_iter().next().ok_or_else(failure))
}
