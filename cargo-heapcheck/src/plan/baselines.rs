//! The files of baselines: where each lies, reading and writing it, and which belong to no check.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::binaries::Built;
use super::config::Config;
use super::source::{self, Source};
use super::workspace::{Target, Workspace};
use crate::commands::cli::Build;
use crate::judge::baseline::Lines;
use crate::judge::baseline::format::{self, Baseline, Fault};
use crate::model::baseline::{BaselineFile, BaselineMode, BaselineState};
use crate::model::error::{BaselineFault, MeasureError};
use crate::model::platform::TARGET;
use crate::os::files;

const FOLDER: &str = "heapcheck-baselines";

/// No package can have this name, which is a keyword.
const LOOP: &str = "loop";

/// File systems allow 255 bytes, and `.snap.new` and a hash must fit too.
const LONGEST_STEM: usize = 200;

/// Reads a baseline's lines. There are none if it has no file, or none that accepting should keep.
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
    let fields = [("check", &baseline.check, &file.check), ("build", &baseline.build, &file.build)];
    let Some((key, given, own)) = fields.into_iter().find(|(_, given, own)| given != own) else {
        return Ok(baseline);
    };
    let index = text.lines().position(|line| line.trim_start().starts_with(key));
    let cause = format!("its header has the {key} `{given}`, and this is `{own}`");
    Err(Fault::Malformed { line: index.unwrap_or(0) + 1, cause })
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
    let refusal = |path: &Path, error: io::Error| {
        let is_disk_full =
            matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let fault = BaselineFault::Unwritable { cause: error.to_string(), is_disk_full };
        MeasureError::Baseline { file: shown(path), accept: file.accept.clone(), fault }
    };
    match state {
        BaselineState::Missing | BaselineState::Exceeded => {
            files::replace(&pending, &text).map_err(|error| refusal(&pending, error))?;
            return Ok(Some(shown(&pending)));
        }
        BaselineState::Written => {
            files::replace(&file.path, &text).map_err(|error| refusal(&file.path, error))?
        }
        BaselineState::Matches | BaselineState::Loose => {}
    }
    files::remove(&pending).map_err(|error| refusal(&pending, error))?;
    Ok(None)
}

fn shown(path: &Path) -> String {
    source::shown(path).display().to_string()
}

pub fn pending(baseline: &Path) -> PathBuf {
    baseline.with_added_extension("new")
}

/// What sets a build apart from a plain `cargo test`.
fn variant(target: &Target, build: &Build, workspace: &Workspace) -> (String, Vec<String>) {
    let profile = build.profile_name();
    // A member's features show in its own list. A dependency's show only in the flags.
    let is_foreign = |feature: &&str| {
        feature.split_once('/').is_some_and(|(owner, _)| workspace.packages().all(|it| it != owner))
    };
    let asked = build.features.iter().flat_map(|list| list.split([',', ' ']));
    let foreign: BTreeSet<String> = asked.filter(is_foreign).map(|it| format!("+{it}")).collect();
    (profile.to_owned(), target.features.iter().cloned().chain(foreign).collect())
}

pub fn of_test(
    target: &Target,
    name: &str,
    build: &Build,
    workspace: &Workspace,
    accept: String,
) -> BaselineFile {
    let (profile, features) = variant(target, build, workspace);
    let stem = format!("{}--{}", file_name(&target.id()), file_name(name));
    let check = format!("{} {name}", target.id());
    file(&target.manifest.with_file_name(FOLDER), check, stem, profile, features, accept)
}

/// `build` is given if the loop starts a program of the workspace.
pub fn of_loop(folder: &Path, name: &str, build: Option<&Build>, accept: String) -> BaselineFile {
    let (profile, features) =
        build.map_or(("test", Vec::new()), |it| (it.profile_name(), it.feature_flags()));
    let file = file(
        &folder.join(FOLDER),
        name.to_owned(),
        format!("{LOOP}--{}", file_name(name)),
        profile.to_owned(),
        features,
        accept,
    );
    BaselineFile { build: format!("{LOOP} {}", file.build), ..file }
}

fn file(
    folder: &Path,
    check: String,
    mut stem: String,
    profile: String,
    features: Vec<String>,
    accept: String,
) -> BaselineFile {
    if profile != "test" || !features.is_empty() {
        stem += &format!("@{}", file_name(&profile));
        // A feature's name can have dashes, so `~` stands for "without".
        stem.extend(
            features
                .iter()
                .map(|it| format!("{}{}", it[..1].replace('-', "~"), file_name(&it[1..]))),
        );
    }
    // Names that differ only in case are one file on some systems.
    if stem.len() > LONGEST_STEM || stem.contains(char::is_uppercase) {
        let hash = xxh64(stem.as_bytes(), 0) as u32;
        stem = format!("{}-{hash:08x}", &stem[..stem.floor_char_boundary(LONGEST_STEM)]);
    }
    let build = [vec![TARGET.to_owned(), profile], features].concat().join(" ");
    let path = folder.join(format!("{stem}.snap"));
    BaselineFile { shown: shown(&path), path, check, build, accept }
}

/// Different names stay different.
fn file_name(name: &str) -> String {
    let escape = |character: char| match character {
        '_' | '-' => character.to_string(),
        '/' => "=".to_owned(),
        _ if character.is_ascii_alphanumeric() => character.to_string(),
        _ => character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
    };
    Vec::from_iter(name.split("::").map(|part| part.chars().map(escape).collect::<String>()))
        .join(".")
}

/// The baselines of this build whose check is not among the `known`, with that check's name.
/// Another build may have tests that this one lacks, so its files are left alone.
pub fn orphans(
    built: &Built,
    build: &Build,
    workspace: &Workspace,
    known: &HashSet<String>,
) -> Vec<(PathBuf, String)> {
    let mut orphans = Vec::new();
    for (package, folder) in workspace.folders() {
        let Some(binary) = built.binaries.iter().find(|it| it.target.package == package) else {
            continue;
        };
        let this_build = of_test(&binary.target, "", build, workspace, String::new()).build;
        orphans.extend(stored(&folder, |it| {
            it.build == this_build
                && !known.contains(&it.check)
                && !is_of_unbuilt_target(&it.check, built, workspace)
        }));
    }
    orphans
}

/// The same for loops, which are declared whatever the build.
pub fn orphans_of_loops(config: &Config) -> Vec<(PathBuf, String)> {
    stored(&config.folder, |it| {
        it.build.starts_with(LOOP) && config.loops.iter().all(|entry| entry.name != it.check)
    })
}

fn stored(folder: &Path, is_wanted: impl Fn(&Baseline) -> bool) -> Vec<(PathBuf, String)> {
    let files = std::fs::read_dir(folder.join(FOLDER)).into_iter().flatten().flatten();
    let paths = BTreeSet::from_iter(files.map(|file| file.path()));
    let wanted = |path: PathBuf| {
        let baseline = Baseline::parse(&Source::read(&path).ok()?.text).ok()?;
        is_wanted(&baseline).then_some((path, baseline.check))
    };
    paths
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "snap"))
        .filter_map(wanted)
        .collect()
}

/// `cargo test` leaves out examples and benches, which may have been checked with a flag.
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
        assert_eq!(file_name("app::bin/tool"), "app.bin=tool");
        assert_eq!(file_name("a__b::c.d é\n"), "a__b.c%2ed%20%c3%a9%0a");
    }
}
