//! Has cargo build the test binaries, exactly as `cargo test` would, so that its build is reused.

use std::path::PathBuf;

use anyhow::Result;
use cargo_metadata::Message;
use cargo_metadata::diagnostic::DiagnosticLevel;
use tempfile::TempDir;

use super::cargo::{self, Cargo};
use super::launch;
use super::selection::Selection;
use super::workspace::{Target, Workspace};
use crate::model::checks::NotRun;
use crate::model::error::{MeasureError, usage};
use crate::model::launch::Launch;
use crate::model::platform::TARGET;
use crate::model::std_internals::OLDEST_RUST;
use crate::model::verdict::Kind;
use crate::observe::executable;
use crate::os::untraced::Errors;

/// The name of the check that stands for a build that failed before any target.
const BUILD: &str = "build";

/// A test binary, and how cargo would start it.
pub struct Binary {
    pub target: Target,
    pub launch: Launch,
    /// The name of the one doctest that it runs, if it is rustdoc's.
    pub doctest: Option<String>,
}

/// The result of building the selected targets.
#[derive(Default)]
pub struct Built {
    pub binaries: Vec<Binary>,
    /// The id of each target that cannot be run, and why.
    pub failures: Vec<(String, MeasureError)>,
    /// The folder that has the binaries, if cargo has not kept them. Dropping it deletes them.
    pub _folder: Option<TempDir>,
}

/// A test binary that cargo has built, before it is known how cargo would start it.
struct Executable {
    target: Target,
    path: PathBuf,
}

/// Builds the selected test binaries. A target that fails to build does not stop the others.
pub fn build(cargo: &Cargo, workspace: &Workspace, selection: &Selection) -> Result<Built> {
    if let Some(error) = refusal(cargo)? {
        return Ok(Built { failures: vec![(BUILD.to_owned(), error)], ..Built::default() });
    }
    let mut flags = [selection.package_flags.as_slice(), &selection.target_flags].concat();
    let output =
        cargo.visible_build("test", &[flags.as_slice(), &["--no-run".to_owned()]].concat())?;
    // Without a target flag, `cargo test` would go on to the doctests.
    if selection.target_flags.is_empty() {
        flags.push("--tests".to_owned());
    }
    let mut built = Built::default();
    if output.status.success() {
        built.add(cargo, &flags, test_executables(&output.stdout, workspace))?;
    } else {
        built.add_after_failure(cargo, workspace, &flags)?;
    }
    built.binaries.sort_by_key(|binary| binary.target.id());
    Ok(built)
}

/// Returns why no test that this cargo builds could be checked, if that is so.
fn refusal(cargo: &Cargo) -> Result<Option<MeasureError>> {
    if let Some(triple) = &cargo.target
        && triple != TARGET
        && triple != "host-tuple"
    {
        return Ok(Some(MeasureError::UnsupportedTarget { triple: triple.clone() }));
    }
    let too_old = cargo.minor_version()?.filter(|&version| version < OLDEST_RUST);
    Ok(too_old.map(|minor_version| MeasureError::RustTooOld { minor_version }))
}

fn messages(stdout: &str) -> impl Iterator<Item = Message> {
    Message::parse_stream(stdout.as_bytes()).flatten()
}

fn test_executables(stdout: &str, workspace: &Workspace) -> Vec<Executable> {
    let executables = messages(stdout).filter_map(|message| match message {
        Message::CompilerArtifact(artifact) if artifact.profile.test => {
            let target = workspace.target_of_artifact(&artifact);
            Some(Executable { target, path: artifact.executable?.into() })
        }
        _ => None,
    });
    executables.collect()
}

/// Finds the executable of the target `name` in cargo's JSON messages.
pub fn executable_named(stdout: &str, name: &str) -> Option<PathBuf> {
    messages(stdout).find_map(|message| match message {
        Message::CompilerArtifact(artifact) if artifact.target.name == name => {
            artifact.executable.map(Into::into)
        }
        _ => None,
    })
}

impl Built {
    /// Returns whether the package has a binary that can be run.
    pub fn has(&self, package: &str) -> bool {
        self.binaries.iter().any(|binary| binary.target.package == package)
    }

    /// Returns an error for each target that cannot be run.
    pub fn errors(&self) -> Vec<NotRun> {
        let failures = self.failures.iter();
        failures.map(|(id, error)| NotRun::error(id, Kind::Test, error.clone())).collect()
    }

    /// Asks cargo how it would start each of `executables`, which it has built with `flags`.
    fn add(&mut self, cargo: &Cargo, flags: &[String], executables: Vec<Executable>) -> Result<()> {
        let mut launches = Vec::new();
        let mut complaint = String::new();
        // For another platform the runner would be the user's, and really run the tests.
        if executables.iter().any(|built| executable::is_native(&built.path)) {
            let (found, output) = launch::query(cargo, "test", flags, &["--list"])?;
            launches = found;
            complaint = first_error(&output.stderr);
        }
        for Executable { target, path } in executables {
            // Built on its own, a target can get other features and so another file name.
            let index = if launches.len() == 1 && flags.ends_with(&target.flags()) {
                Some(0)
            } else {
                launches.iter().position(|launch| launch.path() == path)
            };
            if let Some(index) = index {
                self.binaries.push(Binary {
                    target,
                    launch: launches.swap_remove(index),
                    doctest: None,
                });
                continue;
            }
            let error = match executable::inspect(&path) {
                Ok(_) => MeasureError::LaunchUnknown { complaint: complaint.clone() },
                Err(error) => error,
            };
            self.failures.push((target.id(), error));
        }
        Ok(())
    }

    /// Finds out which targets build and which do not. `cargo test` stops at the first failure.
    fn add_after_failure(
        &mut self,
        cargo: &Cargo,
        workspace: &Workspace,
        flags: &[String],
    ) -> Result<()> {
        let mut command = cargo.captured_build("build");
        command.args(flags).args(["--keep-going", "--color=never", "--message-format=json"]);
        if cargo.profile.is_none() {
            command.arg("--profile=test");
        }
        let output = cargo::run(&mut command, Errors::Captured)?;
        self.add_compiler_errors(&output.stdout, workspace);
        if self.failures.is_empty() {
            self.failures.push((BUILD.to_owned(), build_failure(&output.stderr)?));
        }
        for executable in test_executables(&output.stdout, workspace) {
            let mut flags = vec!["--package".to_owned(), executable.target.package.clone()];
            flags.extend(executable.target.flags());
            self.add(cargo, &flags, vec![executable])?;
        }
        Ok(())
    }

    /// Adds a failure for the first error of each target.
    fn add_compiler_errors(&mut self, stdout: &str, workspace: &Workspace) {
        for message in messages(stdout) {
            if let Message::CompilerMessage(message) = message
                && matches!(message.message.level, DiagnosticLevel::Error | DiagnosticLevel::Ice)
            {
                let id = workspace.target(&message.package_id, &message.target).id();
                if !self.failures.iter().any(|(failed, _)| *failed == id) {
                    let complaint = format!(": {}", message.message.message);
                    self.failures.push((id, MeasureError::BuildFailed { complaint }));
                }
            }
        }
    }
}

/// Returns what follows the word "error" in cargo's first error, or an empty string.
fn first_error(stderr: &str) -> String {
    stderr.lines().find_map(|line| line.strip_prefix("error")).unwrap_or_default().to_owned()
}

/// Returns whether cargo has refused a flag. It exits with the same status as for a failed build.
fn is_about_the_selection(complaint: &str) -> bool {
    let phrases = [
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
    phrases.iter().any(|phrase| complaint.contains(phrase))
}

/// Reads the cause of a failed build from cargo's standard error. A wrong flag is a usage error.
pub fn build_failure(stderr: &str) -> Result<MeasureError> {
    let complaint = first_error(stderr);
    if is_about_the_selection(&complaint) {
        return Err(usage("cargo refused the selection; its message is above"));
    }
    Ok(MeasureError::BuildFailed { complaint })
}
