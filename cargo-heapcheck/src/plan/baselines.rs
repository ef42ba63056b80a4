//! Names, reads and writes the files of baselines, and finds those that belong to no check.

use std::collections::{BTreeSet, HashSet};
use std::env::consts::ARCH;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::binaries::Built;
use super::cargo::Cargo;
use super::config::Config;
use super::source::{self, Source};
use super::workspace::{Target, Workspace};
use crate::judge::baseline::Lines;
use crate::judge::baseline::format::{self, Baseline, Fault};
use crate::model::baseline::{BaselineFile, BaselineMode, BaselineState};
use crate::model::error::{BaselineFault, MeasureError};
use crate::model::platform::TARGET;
use crate::model::text::{cut, with_suffix};
use crate::os::files;

const FOLDER: &str = "heapcheck-baselines";

/// What stands in place of a binary's id for a loop. It is a keyword, so no package has this name.
const LOOP: &str = "loop";

/// The longest stem of a file name. File systems allow 255 bytes, and `.snap.new` and a hash must
/// fit too.
const LONGEST_STEM: usize = 200;

/// Reads a baseline's lines. Returns `None` if it has no file, or a damaged one that is about to be
/// accepted anew.
pub fn read(file: &BaselineFile, mode: BaselineMode) -> Result<Option<Lines>, MeasureError> {
    if file.path.symlink_metadata().is_err() {
        return Ok(None);
    }
    let fault = match Source::read(&file.path).map(|source| parse(file, &source.text)) {
        Ok(Ok(baseline)) => return Ok(Some(baseline.lines)),
        Err(error) => BaselineFault::Unreadable { cause: error.to_string() },
        Ok(Err(Fault::Newer { version })) => {
            BaselineFault::Newer { version, supported: format::VERSION }
        }
        Ok(Err(_)) if mode == BaselineMode::Accept => return Ok(None),
        Ok(Err(Fault::Conflict { line })) => BaselineFault::Conflict { line },
        Ok(Err(Fault::Malformed { line, cause })) => BaselineFault::Malformed { line, cause },
    };
    Err(MeasureError::Baseline { file: file.shown.clone(), accept: file.accept.clone(), fault })
}

/// Parses a baseline, and refuses one that was copied or renamed from another check or build.
fn parse(file: &BaselineFile, text: &str) -> Result<Baseline, Fault> {
    let baseline = Baseline::parse(text)?;
    let headers =
        [("check", &baseline.check, &file.check), ("build", &baseline.build, &file.build)];
    for (key, found, expected) in headers {
        if found != expected {
            let index = text.lines().position(|line| line.trim_start().starts_with(key));
            let cause = format!("its header has the {key} `{found}`, and this is `{expected}`");
            return Err(Fault::Malformed { line: index.unwrap_or(0) + 1, cause });
        }
    }
    Ok(baseline)
}

/// Writes the lines where the mode and the baseline's state ask for that. Returns the name of the
/// pending file, if that is what it has written.
pub fn write(
    file: &BaselineFile,
    mode: BaselineMode,
    state: BaselineState,
    lines: &Lines,
) -> Result<Option<String>, MeasureError> {
    if mode == BaselineMode::Compare {
        return Ok(None);
    }
    let text =
        Baseline { check: file.check.clone(), build: file.build.clone(), lines: lines.clone() }
            .text();
    let pending = pending(&file.path);
    let write_error = |path: &Path, error: io::Error| {
        let is_disk_full =
            matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let fault = BaselineFault::Unwritable { cause: error.to_string(), is_disk_full };
        MeasureError::Baseline { file: shown(path), accept: file.accept.clone(), fault }
    };
    match state {
        BaselineState::Missing | BaselineState::Exceeded => {
            files::replace(&pending, &text).map_err(|error| write_error(&pending, error))?;
            return Ok(Some(shown(&pending)));
        }
        BaselineState::Written => {
            files::replace(&file.path, &text).map_err(|error| write_error(&file.path, error))?
        }
        BaselineState::Matches | BaselineState::Loose => {}
    }
    files::remove(&pending).map_err(|error| write_error(&pending, error))?;
    Ok(None)
}

fn shown(path: &Path) -> String {
    source::shown(path).display().to_string()
}

/// Returns the path at which a proposed baseline waits to be accepted.
pub fn pending(baseline: &Path) -> PathBuf {
    with_suffix(baseline, ".new")
}

/// The profile and the features of a build. Each variant, on each processor, has baselines of its own.
struct BuildVariant {
    profile: String,
    /// How the features differ from the default, as `+name` and `-name`.
    features: Vec<String>,
}

impl BuildVariant {
    fn of_target(target: &Target, cargo: &Cargo, workspace: &Workspace) -> Self {
        // A member's features show in its own list. A dependency's show only in the flags.
        let mut features = target.features.clone();
        for change in &cargo.feature_changes {
            if let Some((package, _feature)) = change[1..].split_once('/')
                && !workspace.has_package(package)
            {
                features.push(change.clone());
            }
        }
        Self { profile: cargo.profile_name().to_owned(), features }
    }

    fn of_flags(cargo: &Cargo) -> Self {
        Self { profile: cargo.profile_name().to_owned(), features: cargo.feature_changes.clone() }
    }

    /// Returns the `build` header of a baseline.
    fn header(&self) -> String {
        let mut words = vec![TARGET, &self.profile];
        words.extend(self.features.iter().map(String::as_str));
        words.join(" ")
    }

    /// Returns the end of a file's stem, which is empty for a plain `cargo test` on x86-64.
    fn suffix(&self) -> String {
        let processor = if ARCH == "x86_64" { String::new() } else { format!("@{ARCH}") };
        if self.profile == "test" && self.features.is_empty() && processor.is_empty() {
            return String::new();
        }
        let mut suffix = format!("@{}", escape(&self.profile));
        for feature in &self.features {
            let (sign, name) = feature.split_at(1);
            // A feature's name can have dashes, so `~` stands for "without".
            suffix += &sign.replace('-', "~");
            suffix += &escape(name);
        }
        suffix + &processor
    }
}

/// Returns the baseline file of a test. `accept` is the shell command that writes it.
pub fn of_test(
    target: &Target,
    name: &str,
    cargo: &Cargo,
    workspace: &Workspace,
    accept: String,
) -> BaselineFile {
    let variant = BuildVariant::of_target(target, cargo, workspace);
    let stem = format!("{}--{}{}", escape(&target.id()), escape(name), variant.suffix());
    let path = target.manifest.with_file_name(FOLDER).join(file_name(&stem));
    let check = format!("{} {name}", target.id());
    BaselineFile { shown: shown(&path), path, check, build: variant.header(), accept }
}

/// Returns the baseline file of a loop. `cargo` is given if it builds one of the loop's programs.
pub fn of_loop(folder: &Path, name: &str, cargo: Option<&Cargo>, accept: String) -> BaselineFile {
    let variant = BuildVariant::of_flags(cargo.unwrap_or(&Cargo::default()));
    let stem = format!("{LOOP}--{}{}", escape(name), variant.suffix());
    let path = folder.join(FOLDER).join(file_name(&stem));
    let build = format!("{LOOP} {}", variant.header());
    BaselineFile { shown: shown(&path), path, check: name.to_owned(), build, accept }
}

/// Returns the file name for a stem. It has a hash if the stem must be cut, or has capitals: names
/// that differ only in case are one file on some systems.
fn file_name(stem: &str) -> String {
    if stem.len() <= LONGEST_STEM && !stem.contains(char::is_uppercase) {
        return format!("{stem}.snap");
    }
    let hash = xxh64(stem.as_bytes(), 0) as u32;
    format!("{}-{hash:08x}.snap", cut(stem, LONGEST_STEM))
}

/// Makes a name safe for use in a file name, such that different names stay different.
fn escape(name: &str) -> String {
    let parts: Vec<String> =
        name.split("::").map(|part| part.bytes().map(escape_byte).collect()).collect();
    parts.join(".")
}

fn escape_byte(byte: u8) -> String {
    match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        b'/' => "=".to_owned(),
        _ => format!("%{byte:02x}"),
    }
}

/// A baseline file whose check no longer exists.
pub struct StaleBaseline {
    pub path: PathBuf,
    /// The name of the check, from the file's header.
    pub check: String,
    pub lines: Lines,
}

/// Returns the baselines of this build whose test is not among the `known`. Another build may have
/// tests that this one lacks, so its files are left alone.
pub fn stale_of_tests(
    built: &Built,
    cargo: &Cargo,
    workspace: &Workspace,
    known: &HashSet<String>,
) -> Vec<StaleBaseline> {
    let mut stale = Vec::new();
    for (package, folder) in workspace.folders() {
        let Some(binary) = built.binaries.iter().find(|binary| binary.target.package == package)
        else {
            continue;
        };
        let this_build = BuildVariant::of_target(&binary.target, cargo, workspace).header();
        stale.extend(find_stale(&folder, |baseline| {
            baseline.build == this_build
                && !known.contains(&baseline.check)
                && !is_of_unbuilt_target(&baseline.check, built, workspace)
        }));
    }
    stale
}

/// Returns the baselines, of any build, whose loop is no longer declared.
pub fn stale_of_loops(config: &Config) -> Vec<StaleBaseline> {
    find_stale(&config.folder, |baseline| {
        baseline.build.starts_with(LOOP)
            && config.loops.iter().all(|entry| entry.name != baseline.check)
    })
}

/// Returns the stale baselines of a package or project, by path. Unreadable files are passed over.
fn find_stale(folder: &Path, is_stale: impl Fn(&Baseline) -> bool) -> Vec<StaleBaseline> {
    let Ok(files) = std::fs::read_dir(folder.join(FOLDER)) else { return Vec::new() };
    let paths: BTreeSet<PathBuf> = files.flatten().map(|file| file.path()).collect();
    let mut stale = Vec::new();
    for path in paths {
        if path.extension().is_some_and(|extension| extension == "snap")
            && let Ok(source) = Source::read(&path)
            && let Ok(baseline) = Baseline::parse(&source.text)
            && is_stale(&baseline)
        {
            stale.push(StaleBaseline { path, check: baseline.check, lines: baseline.lines });
        }
    }
    stale
}

/// Returns whether the check's target exists but was not built. `cargo test` leaves out examples
/// and benches, which may have been checked with a flag.
fn is_of_unbuilt_target(check: &str, built: &Built, workspace: &Workspace) -> bool {
    let id = check.split(' ').next().unwrap_or(check);
    built.binaries.iter().all(|binary| binary.target.id() != id)
        && workspace.target_ids().any(|known| known == id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_another_check_or_build_is_refused_at_that_line() {
        let file = of_loop(Path::new(""), "web", None, String::new());
        let parse = |check: &str, build: &str| {
            let (check, build) = (check.to_owned(), build.to_owned());
            parse(&file, &Baseline { check, build, ..Baseline::default() }.text())
        };
        assert!(parse("web", &file.build).is_ok());
        assert!(matches!(parse("api", &file.build), Err(Fault::Malformed { line: 4, .. })));
        assert!(matches!(parse("web", "other"), Err(Fault::Malformed { line: 5, .. })));
    }

    #[test]
    fn file_names_are_safe_and_distinct() {
        assert_eq!(escape("app::bin/tool"), "app.bin=tool");
        assert_eq!(escape("a__b::c.d é\n"), "a__b.c%2ed%20%c3%a9%0a");
    }
}
