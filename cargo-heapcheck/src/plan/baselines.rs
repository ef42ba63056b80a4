//! Where each check's baseline lies, and which files belong to no check.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh64::xxh64;

use super::binaries::Built;
use super::cli::Build;
use super::source::Source;
use super::workspace::{Target, Workspace};
use crate::judge::baseline::format::Baseline;
use crate::observe::executable::PLATFORM;

const FOLDER: &str = "heapcheck-baselines";

/// File systems allow 255 bytes, and `.snap.new` and a hash must fit too.
const LONGEST_STEM: usize = 200;

#[derive(Clone, Debug)]
pub struct BaselineFile {
    pub path: PathBuf,
    /// The target, the profile and the features, as the file's header gives them.
    pub build: String,
}

pub fn pending(baseline: &Path) -> PathBuf {
    baseline.with_added_extension("new")
}

/// What sets a build apart from a plain `cargo test`.
fn variant(target: &Target, build: &Build, workspace: &Workspace) -> (String, Vec<String>) {
    let profile =
        build.profile.as_deref().unwrap_or(if build.release { "release" } else { "test" });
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
    let mut stem = format!("{}--{}", file_name(&target.id()), file_name(name));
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
    let folder = target.manifest.with_file_name(FOLDER);
    let build = [vec![PLATFORM.to_owned(), profile], features].concat().join(" ");
    BaselineFile { path: folder.join(format!("{stem}.snap")), build }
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
        let files = std::fs::read_dir(folder.join(FOLDER)).into_iter().flatten().flatten();
        for path in files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|it| it == "snap"))
        {
            if let Some(baseline) =
                Source::read(&path).ok().and_then(|it| Baseline::parse(&it.text).ok())
                && baseline.build == this_build
                && !known.contains(&baseline.check)
                && !is_of_unbuilt_target(&baseline.check, built, workspace)
            {
                orphans.push((path, baseline.check));
            }
        }
    }
    orphans.sort();
    orphans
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
    fn file_names_are_safe_and_distinct() {
        assert_eq!(file_name("app::bin/tool"), "app.bin=tool");
        assert_eq!(file_name("a__b::c.d é\n"), "a__b.c%2ed%20%c3%a9%0a");
    }
}
