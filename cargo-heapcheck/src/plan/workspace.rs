//! The workspace's packages and targets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cargo_metadata::{Metadata, PackageId, TargetKind};

use super::cargo::{self, Cargo};
use super::config;
use crate::model::error::usage;
use crate::os::child::Errors;

pub struct Workspace {
    pub root: PathBuf,
    metadata: Metadata,
}

/// Something that cargo builds into one test binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub package: String,
    /// Cargo's flag for it, without the dashes: `lib`, `bin`, `test`, `example` or `bench`.
    pub kind: &'static str,
    pub name: String,
    pub manifest: PathBuf,
    /// How its package's features differ from the default: `+name` and `-name`, sorted.
    pub features: Vec<String>,
    pub has_debug_info: bool,
}

impl Workspace {
    /// `None` outside Cargo projects.
    pub fn at_hand(cargo: Cargo) -> Result<Option<Self>> {
        let here = std::env::current_dir().unwrap_or_default();
        let has = |folder: &Path, name| folder.join(name).exists();
        // A folder with a file of its own below a project is a world of its own.
        let nearest =
            here.ancestors().find(|it| has(it, "Cargo.toml") || has(it, config::FILE_NAME));
        let is_within = nearest.is_some_and(|folder| has(folder, "Cargo.toml"));
        (is_within || cargo.build.manifest_path.is_some()).then(|| Self::find(cargo)).transpose()
    }

    pub fn find(cargo: Cargo) -> Result<Self> {
        let output = cargo::run(
            cargo.command("metadata").args(["--no-deps", "--format-version=1", "--color=never"]),
            Errors::Captured,
        )?;
        if !output.status.success() {
            let complaint = output.stderr.trim().trim_start_matches("error: ");
            return Err(usage(format!(
                "cargo cannot read the project: {complaint}\n\
                 help: run this in a Cargo project or pass --manifest-path; for any other program, use `cargo heapcheck run -- CMD`"
            )));
        }
        let metadata: Metadata = serde_json::from_str(&output.stdout)
            .context("cannot understand the output of `cargo metadata`")?;
        Ok(Self { root: metadata.workspace_root.clone().into(), metadata })
    }

    pub fn has_one_package(&self) -> bool {
        self.metadata.packages.len() == 1
    }

    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.metadata.packages.iter().map(|package| package.name.as_str())
    }

    /// The folder of each member.
    pub fn folders(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let packages = self.metadata.packages.iter();
        packages.filter_map(|it| Some((it.name.as_str(), it.manifest_path.parent()?.into())))
    }

    /// The binary id of every target, built or not.
    pub fn target_ids(&self) -> impl Iterator<Item = String> {
        let packages = self.metadata.packages.iter();
        packages.flat_map(|it| it.targets.iter().map(|target| self.target(&it.id, target).id()))
    }

    /// The target of an artifact, with its features.
    pub fn built(&self, artifact: &cargo_metadata::Artifact) -> Target {
        let member = self.metadata.packages.iter().find(|member| member.id == artifact.package_id);
        let default = member.map(default_features).unwrap_or_default();
        let active: BTreeSet<&str> = artifact.features.iter().map(String::as_str).collect();
        let sign = |name: &&str| format!("{}{name}", if active.contains(name) { '+' } else { '-' });
        let differing = active.symmetric_difference(&default).filter(|&&name| name != "default");
        Target {
            features: differing.map(sign).collect(),
            has_debug_info: artifact.profile.debuginfo != cargo_metadata::ArtifactDebuginfo::None,
            ..self.target(&artifact.package_id, &artifact.target)
        }
    }

    /// The target that one of cargo's messages speaks of.
    pub fn target(&self, package: &PackageId, target: &cargo_metadata::Target) -> Target {
        let member = self.metadata.packages.iter().find(|member| member.id == *package);
        let kinds = [
            (TargetKind::Bin, "bin"),
            (TargetKind::Test, "test"),
            (TargetKind::Example, "example"),
            (TargetKind::Bench, "bench"),
        ];
        Target {
            package: member.map_or_else(|| name_in(package), |member| member.name.to_string()),
            kind: kinds
                .into_iter()
                .find(|(kind, _)| target.kind.contains(kind))
                .map_or("lib", |(_, flag)| flag),
            name: target.name.clone(),
            manifest: member.map(|member| member.manifest_path.clone().into()).unwrap_or_default(),
            features: Vec::new(),
            has_debug_info: false,
        }
    }
}

fn default_features(package: &cargo_metadata::Package) -> BTreeSet<&str> {
    let (mut found, mut open) = (BTreeSet::new(), vec!["default"]);
    while let Some(name) = open.pop() {
        // `dependency/feature` turns on the feature of an optional dependency's own name as well.
        let own = name.split('/').next().unwrap_or(name);
        if let Some(implied) = package.features.get(own).filter(|_| !found.contains(own)) {
            found.insert(own);
            open.extend(implied.iter().map(String::as_str));
        }
    }
    found
}

/// The name in `SOURCE#NAME@VERSION`, or in `PATH/NAME#VERSION`.
fn name_in(package: &PackageId) -> String {
    let (source, fragment) = package.repr.rsplit_once('#').unwrap_or((&package.repr, ""));
    fragment
        .split_once('@')
        .map_or_else(|| source.rsplit('/').next().unwrap_or(source), |(name, _)| name)
        .to_owned()
}

impl Target {
    /// nextest's id for its binary.
    pub fn id(&self) -> String {
        match self.kind {
            "lib" => self.package.clone(),
            "test" => format!("{}::{}", self.package, self.name),
            kind => format!("{}::{kind}/{}", self.package, self.name),
        }
    }

    /// Cargo's flags that select it within its package.
    pub fn flags(&self) -> Vec<String> {
        [format!("--{}", self.kind)]
            .into_iter()
            .chain((self.kind != "lib").then(|| self.name.clone()))
            .collect()
    }

    /// Whether libtest runs it. Cargo's metadata does not say, so this asks the manifest.
    pub fn has_harness(&self) -> bool {
        let manifest: Option<toml::Table> =
            std::fs::read_to_string(&self.manifest).ok().and_then(|text| text.parse().ok());
        let entry = match manifest.as_ref().and_then(|manifest| manifest.get(self.kind)) {
            Some(toml::Value::Array(entries)) => entries
                .iter()
                .find(|entry| entry.get("name").and_then(toml::Value::as_str) == Some(&self.name)),
            lib => lib,
        };
        entry.and_then(|entry| entry.get("harness")?.as_bool()).unwrap_or(true)
    }
}
