//! Where each check's baseline lies, and which files belong to no check.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::binaries::Built;
use super::config::Config;
use super::source::Source;
use super::workspace::{Target, Workspace};
use crate::commands::cli::Build;
use crate::judge::baseline::format::{Baseline, Fault};
use crate::model::platform::TARGET;

const FOLDER: &str = "heapcheck-baselines";

/// No package can have this name, which is a keyword.
const LOOP: &str = "loop";

/// File systems allow 255 bytes, and `.snap.new` and a hash must fit too.
const LONGEST_STEM: usize = 200;

#[derive(Clone, Debug)]
pub struct BaselineFile {
    pub path: PathBuf,
    check: String,
    /// The target, the profile and the features, as the file's header gives them.
    pub build: String,
}

impl BaselineFile {
    /// A file that was copied or renamed holds figures of something else.
    pub fn parse(&self, text: &str) -> Result<Baseline, Fault> {
        let baseline = Baseline::parse(text)?;
        let fields =
            [("check", &baseline.check, &self.check), ("build", &baseline.build, &self.build)];
        let Some((key, given, own)) = fields.into_iter().find(|(_, given, own)| given != own)
        else {
            return Ok(baseline);
        };
        let index = text.lines().position(|line| line.trim_start().starts_with(key));
        let cause = format!("its header has the {key} `{given}`, and this is `{own}`");
        Err(Fault::Malformed { line: index.unwrap_or(0) + 1, cause })
    }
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

pub fn of_test(target: &Target, name: &str, build: &Build, workspace: &Workspace) -> BaselineFile {
    let (profile, features) = variant(target, build, workspace);
    let stem = format!("{}--{}", file_name(&target.id()), file_name(name));
    let check = format!("{} {name}", target.id());
    file(&target.manifest.with_file_name(FOLDER), check, stem, profile, features)
}

/// `build` is given if the loop starts a program of the workspace.
pub fn of_loop(folder: &Path, name: &str, build: Option<&Build>) -> BaselineFile {
    let (profile, features) =
        build.map_or(("test", Vec::new()), |it| (it.profile_name(), it.feature_flags()));
    let file = file(
        &folder.join(FOLDER),
        name.to_owned(),
        format!("{LOOP}--{}", file_name(name)),
        profile.to_owned(),
        features,
    );
    BaselineFile { build: format!("{LOOP} {}", file.build), ..file }
}

fn file(
    folder: &Path,
    check: String,
    mut stem: String,
    profile: String,
    features: Vec<String>,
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
    BaselineFile { path: folder.join(format!("{stem}.snap")), check, build }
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
        let this_build = of_test(&binary.target, "", build, workspace).build;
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
        let file = of_loop(Path::new(""), "web", None);
        let parse = |check: &str, build: &str| {
            let (check, build) = (check.to_owned(), build.to_owned());
            file.parse(&Baseline { check, build, ..Baseline::default() }.text())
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
