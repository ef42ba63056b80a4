//! Has cargo build the test binaries, exactly as `cargo test` would, so that its build is reused.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use cargo_metadata::Message;
use cargo_metadata::diagnostic::DiagnosticLevel;

use super::cargo::{self, Cargo};
use super::launch;
use super::workspace::{Target, Workspace};
use crate::commands::cli::TestOptions;
use crate::model::error::MeasureError;
use crate::model::error::usage;
use crate::model::launch::Launch;
use crate::observe::executable;
use crate::os::child::Errors;

/// The name of the check that stands for a build that failed before any target.
const BUILD: &str = "build";

pub struct Binary {
    pub target: Target,
    pub launch: Launch,
}

#[derive(Default)]
pub struct Built {
    pub binaries: Vec<Binary>,
    /// The id of each target that cannot be run, and why.
    pub failures: Vec<(String, MeasureError)>,
}

pub fn build(cargo: Cargo, workspace: &Workspace, options: &TestOptions) -> Result<Built> {
    if let Some(target) = options
        .build
        .target
        .as_deref()
        .filter(|&target| target != crate::model::platform::TARGET && target != "host-tuple")
    {
        let failure =
            (BUILD.to_owned(), MeasureError::UnsupportedTarget { triple: target.to_owned() });
        return Ok(Built { binaries: Vec::new(), failures: vec![failure] });
    }
    let (packages, targets) = (options.packages.flags(), options.targets.flags());
    let mut command = cargo.building("test");
    command
        .args(&packages)
        .args(&targets)
        .args(["--no-run", "--message-format=json-render-diagnostics"]);
    let output = cargo::run(&mut command, Errors::Shown)?;
    // Without a target flag, `cargo test` would go on to the doctests.
    let selection =
        [packages, if targets.is_empty() { vec!["--tests".to_owned()] } else { targets }].concat();
    let mut built = Built::default();
    if output.status.success() {
        built.add(cargo, &selection, test_executables(&output.stdout, workspace))?;
    } else {
        built.salvage(cargo, workspace, &selection)?;
    }
    built.binaries.sort_by_key(|binary| binary.target.id());
    Ok(built)
}

fn messages(stdout: &str) -> impl Iterator<Item = Message> {
    Message::parse_stream(stdout.as_bytes()).flatten()
}

fn test_executables(stdout: &str, workspace: &Workspace) -> Vec<(Target, PathBuf)> {
    let executables = messages(stdout).filter_map(|message| match message {
        Message::CompilerArtifact(artifact) if artifact.profile.test => {
            Some((workspace.built(&artifact), artifact.executable?.into()))
        }
        _ => None,
    });
    executables.collect()
}

pub fn executable_named(stdout: &str, name: &str) -> Option<PathBuf> {
    messages(stdout).find_map(|message| match message {
        Message::CompilerArtifact(artifact) if artifact.target.name == name => {
            artifact.executable.map(Into::into)
        }
        _ => None,
    })
}

impl Built {
    pub fn has(&self, package: &str) -> bool {
        self.binaries.iter().any(|binary| binary.target.package == package)
    }

    /// Asks cargo how it would start each of `executables`, which `selection` has built.
    fn add(
        &mut self,
        cargo: Cargo,
        selection: &[String],
        executables: Vec<(Target, PathBuf)>,
    ) -> Result<()> {
        // For another platform the runner would be the user's, and really run the tests.
        let (mut launches, mut complaint) = (Vec::new(), String::new());
        if executables.iter().any(|(_, path)| executable::is_native(path)) {
            let mut command = cargo.silently_building("test");
            let (found, output) = launch::ask(
                command.args(selection).args(["--color=never", "--", "--list"]),
                Errors::Captured,
            )?;
            (launches, complaint) = (found, first_error(&output.stderr));
        }
        for (target, path) in executables {
            // Built on its own, a target can get other features and so another file name.
            let is_it = |launch: &Launch| launch.path() == path;
            match launches
                .iter()
                .position(is_it)
                .or((launches.len() == 1 && selection.ends_with(&target.flags())).then_some(0))
            {
                Some(index) => {
                    self.binaries.push(Binary { target, launch: launches.swap_remove(index) })
                }
                None => {
                    let error = executable::inspect(&path).err().unwrap_or_else(|| {
                        MeasureError::LaunchUnknown { complaint: complaint.clone() }
                    });
                    self.failures.push((target.id(), error));
                }
            }
        }
        Ok(())
    }

    /// After a failed build, finds the targets that do build. `cargo test` stops at the first that does not.
    fn salvage(&mut self, cargo: Cargo, workspace: &Workspace, selection: &[String]) -> Result<()> {
        let mut command: Command = cargo.silently_building("build");
        command.args(selection).args(["--keep-going", "--color=never", "--message-format=json"]);
        command.args(
            (!cargo.build.release && cargo.build.profile.is_none()).then_some("--profile=test"),
        );
        let output = cargo::run(&mut command, Errors::Captured)?;
        for message in messages(&output.stdout) {
            if let Message::CompilerMessage(message) = message
                && matches!(message.message.level, DiagnosticLevel::Error | DiagnosticLevel::Ice)
            {
                let id = workspace.target(&message.package_id, &message.target).id();
                if !self.failures.iter().any(|(failed, _)| *failed == id) {
                    self.failures.push((
                        id,
                        MeasureError::BuildFailed {
                            complaint: format!(": {}", message.message.message),
                        },
                    ));
                }
            }
        }
        if self.failures.is_empty() {
            self.failures.push((BUILD.to_owned(), build_failure(&output.stderr)?));
        }
        for (target, path) in test_executables(&output.stdout, workspace) {
            let alone =
                [vec!["--package".to_owned(), target.package.clone()], target.flags()].concat();
            self.add(cargo, &alone, vec![(target, path)])?;
        }
        Ok(())
    }
}

/// Cargo's first error, after a colon, or nothing.
fn first_error(stderr: &str) -> String {
    stderr.lines().find_map(|line| line.strip_prefix("error")).unwrap_or_default().to_owned()
}

/// Cargo exits with the same status for a wrong flag as for a failed build.
fn is_about_the_selection(complaint: &str) -> bool {
    let signs = [
        "did not match any packages",
        "package ID specification",
        "not found in workspace",
        " target named ",
        " target matches pattern ",
        "no library targets found",
        "contain this feature",
        "contain these features",
        "contains this feature",
        "contains these features",
        "requires the features",
        "is not defined",
    ];
    signs.iter().any(|sign| complaint.contains(sign))
}

/// What cargo's standard error says of a failed build. A wrong selection is a usage error.
pub fn build_failure(stderr: &str) -> Result<MeasureError> {
    let complaint = first_error(stderr);
    if is_about_the_selection(&complaint) {
        return Err(usage("cargo refused the selection; its message is above"));
    }
    Ok(MeasureError::BuildFailed { complaint })
}
