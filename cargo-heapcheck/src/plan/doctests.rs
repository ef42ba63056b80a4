//! Has rustdoc build the doctests, and keeps their binaries.
//!
//! rustdoc deletes each binary once it has run, and tells a runner nothing of its doctest. So the
//! runner is this command, which copies the binary, prints how it was started, and fails. rustdoc
//! shows that output under the doctest's name. A binary of merged doctests is let run, since it
//! starts a program of our choice for each of them.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use super::binaries::{Binary, Built, build_failure};
use super::cargo::Cargo;
use super::launch::{self, DESCRIBE};
use super::selection::Selection;
use super::workspace::{Target, Workspace};
use crate::model::doctest;
use crate::model::error::MeasureError;
use crate::model::launch::Launch;
use crate::observe::executable;

/// The variable that makes this command a runner of doctests. It has the folder for their binaries.
pub const FOLDER: &str = "HEAPCHECK_DOCTEST_FOLDER";

/// The variable with the copy of a binary of merged doctests, and the one with this command's path.
const MERGED: &str = "HEAPCHECK_MERGED_DOCTESTS";
const MERGED_STARTS: &str = "RUSTDOC_DOCTEST_BIN_PATH";

/// rustdoc builds without debug info, unless it is told.
const DEBUG_INFO: &str = "-Cdebuginfo=2";

/// Builds the doctests of the selected packages.
pub fn build(cargo: &Cargo, workspace: &Workspace, selection: &Selection) -> Result<Built> {
    let folder = tempfile::tempdir().context("cannot create a folder for the doctests")?;
    let flags = [&selection.package_flags[..], &["--doc".into(), "--no-fail-fast".into()]].concat();
    let output = launch::with_runner(cargo, "test", &flags, &[], |command| {
        command.env(FOLDER, folder.path());
        match std::env::var("RUSTDOCFLAGS") {
            Ok(own) => command.env("RUSTDOCFLAGS", format!("{own} {DEBUG_INFO}")),
            Err(_) => command.args(["--config", &format!("build.rustdocflags=['{DEBUG_INFO}']")]),
        };
    })?;
    let mut built = Built { _folder: Some(folder), ..Built::default() };
    for section in output.stdout.split("\n---- ").skip(1) {
        let Some((name, printed)) = section.split_once(" stdout ----") else { continue };
        match launch::described(printed)?.pop() {
            Some(launch) => {
                let package = launch.variable("CARGO_PKG_NAME").cloned().unwrap_or_default();
                let target = workspace.doctests_of(&package.to_string_lossy());
                built.binaries.push(Binary { target, launch, doctest: Some(name.to_owned()) });
            }
            // Such a doctest has failed only because it has not panicked.
            None if !printed.contains("\nerror") => {}
            None => built.failures.push((name.to_owned(), build_failure(printed)?)),
        }
    }
    if !output.status.success() && !output.stdout.contains("test result:") {
        eprintln!("{}", output.stderr.trim_end());
        built.failures.push(("build".to_owned(), build_failure(&output.stderr)?));
    } else if built.binaries.is_empty() && output.stdout.lines().any(has_run_elsewhere) {
        built.failures.push(("doctests".to_owned(), MeasureError::DoctestsIgnoreRunner));
    }
    built.binaries.sort_by_key(|binary| (binary.target.id(), binary.doctest.clone()));
    Ok(built)
}

/// Whether a line of rustdoc's says that an ordinary doctest has passed, which it cannot with our runner.
fn has_run_elsewhere(line: &str) -> bool {
    line.starts_with("test ") && line.ends_with(") ... ok") && !line.contains("should panic")
}

/// Acts as rustdoc's runner for `program`, or without one as a single merged doctest.
pub fn serve(folder: &Path, program: Option<&OsString>) -> Result<()> {
    let copy = match program {
        Some(program) => keep(Path::new(program), folder)?,
        None => std::env::var_os(MERGED).context("there is no binary of doctests")?.into(),
    };
    if program.is_some() && executable::has_merged_doctests(&copy) {
        let mut merged = Command::new(&copy);
        return Err(merged
            .env(MERGED, &copy)
            .env(MERGED_STARTS, std::env::current_exe()?)
            .exec()
            .into());
    }
    let mut launch: Launch = launch::here(copy.into())?;
    launch.environment.retain(|(name, _)| name != FOLDER && name != MERGED);
    eprintln!("{DESCRIBE} {}", serde_json::to_string(&launch)?);
    bail!("rustdoc shows the output only of a doctest that fails")
}

/// Copies a binary into a folder of its own below `folder`.
fn keep(program: &Path, folder: &Path) -> Result<PathBuf> {
    let copy = tempfile::tempdir_in(folder)?.keep().join("doctest");
    std::fs::copy(program, &copy)?;
    Ok(copy)
}

/// Counts the doctests of the libraries whose tests have been built, from their source files.
/// Asking rustdoc would take a build of its own.
pub fn count(built: &Built, workspace: &Workspace) -> usize {
    let has_doctests =
        |target: &Target| target.kind == "lib" && workspace.has_doctests(&target.package);
    let libraries = built.binaries.iter().filter(|binary| has_doctests(&binary.target));
    let lists = libraries.filter_map(|binary| {
        std::fs::read_to_string(binary.launch.path().with_extension("d")).ok()
    });
    let count_in_file = |path: &str| {
        let text = std::fs::read_to_string(workspace.root.join(path.replace("\\ ", " ")))
            .unwrap_or_default();
        let comments = text.lines().filter_map(|line| {
            let line = line.trim_start();
            line.strip_prefix("///").or(line.strip_prefix("//!"))
        });
        if path.ends_with(".md") {
            doctest::count_in(text.lines())
        } else {
            doctest::count_in(comments)
        }
    };
    // rustc's list of dependencies ends with a line for each source file.
    let count_in_list = |list: String| {
        list.lines().filter_map(|line| line.strip_suffix(':')).map(count_in_file).sum::<usize>()
    };
    lists.map(count_in_list).sum()
}
