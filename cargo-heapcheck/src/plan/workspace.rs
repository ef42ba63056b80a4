//! Reads the workspace's packages and targets from cargo's metadata.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_metadata::{Metadata, PackageId, TargetKind};

use super::cargo::{self, Cargo};
use super::config;
use crate::model::error::usage;
use crate::os::untraced::Errors;

/// A Cargo workspace, without its dependencies.
pub struct Workspace {
    pub root: PathBuf,
    metadata: Metadata,
}

/// Something that cargo builds into one test binary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub package: String,
    /// Cargo's flag for it, without the dashes: `lib`, `bin`, `test`, `example`, `bench` or `doc`.
    pub kind: &'static str,
    pub name: String,
    pub manifest: PathBuf,
    /// How its package's features differ from the default: `+name` and `-name`, sorted.
    pub features: Vec<String>,
}

impl Workspace {
    /// Reads the workspace, or returns `None` outside a Cargo project.
    pub fn find_if_any(cargo: &Cargo) -> Result<Option<Self>> {
        if !cargo.has_manifest_path && !is_in_cargo_project() {
            return Ok(None);
        }
        Self::find(cargo).map(Some)
    }

    /// Reads the workspace. It is a usage error if cargo finds none.
    pub fn find(cargo: &Cargo) -> Result<Self> {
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

    /// Returns the folder for the final products of a build with these flags.
    pub fn target_folder(&self, cargo: &Cargo) -> PathBuf {
        let flag = cargo.flag("--target-dir").and_then(|folder| std::path::absolute(folder).ok());
        flag.unwrap_or_else(|| self.metadata.target_directory.clone().into())
    }

    /// Returns the folder for all else that such a build makes.
    pub fn build_folder(&self, cargo: &Cargo) -> PathBuf {
        let apart = self
            .metadata
            .build_directory
            .as_ref()
            .filter(|&folder| *folder != self.metadata.target_directory);
        apart.map_or_else(|| self.target_folder(cargo), Into::into)
    }

    /// Whether it has what a flag of cargo selects by name, such as `--package app` or `--test api`.
    pub fn has_selected(&self, flag: &str, name: &str) -> bool {
        let packages = self.metadata.packages.iter();
        let mut targets = packages.flat_map(|package| {
            package.targets.iter().map(|target| self.target(&package.id, target))
        });
        name.contains(['*', '?', '@', '#'])
            || match flag {
                "--package" | "--exclude" => self.has_package(name),
                _ => targets.any(|target| target.flags() == [flag, name]),
            }
    }

    pub fn has_one_package(&self) -> bool {
        self.metadata.packages.len() == 1
    }

    /// Returns the names of the members.
    pub fn packages(&self) -> impl Iterator<Item = &str> {
        self.metadata.packages.iter().map(|package| package.name.as_str())
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.packages().any(|package| package == name)
    }

    /// Returns the name and the folder of each member.
    pub fn folders(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        let packages = self.metadata.packages.iter();
        packages.filter_map(|package| {
            Some((package.name.as_str(), package.manifest_path.parent()?.into()))
        })
    }

    /// Returns a manifest that has a table for heapcheck under `package.metadata` or
    /// `workspace.metadata`.
    pub fn manifest_with_settings(&self) -> Option<PathBuf> {
        let has_settings = |metadata: &serde_json::Value| metadata.get("heapcheck").is_some();
        if has_settings(&self.metadata.workspace_metadata) {
            return Some(self.root.join("Cargo.toml"));
        }
        let package = self.metadata.packages.iter().find(|package| has_settings(&package.metadata));
        Some(package?.manifest_path.clone().into())
    }

    /// Whether `cargo test` runs the doctests of a member.
    pub fn has_doctests(&self, name: &str) -> bool {
        let mut members = self.metadata.packages.iter().filter(|package| *package.name == name);
        members.any(|package| package.targets.iter().any(|target| target.doctest))
    }

    /// Returns the target that stands for the doctests of a package.
    pub fn doctests_of(&self, name: &str) -> Target {
        let member = self.metadata.packages.iter().find(|package| *package.name == name);
        Target {
            package: name.to_owned(),
            kind: "doc",
            name: "doc".to_owned(),
            manifest: member.map(|member| member.manifest_path.clone().into()).unwrap_or_default(),
            features: Vec::new(),
        }
    }

    /// Returns the binary id of every target, built or not.
    pub fn target_ids(&self) -> impl Iterator<Item = String> {
        let packages = self.metadata.packages.iter();
        packages.flat_map(|package| {
            package.targets.iter().map(|target| self.target(&package.id, target).id())
        })
    }

    /// Returns the target that an artifact was built from, with its features.
    pub fn target_of_artifact(&self, artifact: &cargo_metadata::Artifact) -> Target {
        let member = self.metadata.packages.iter().find(|member| member.id == artifact.package_id);
        let default = member.map(default_features).unwrap_or_default();
        let active: BTreeSet<&str> = artifact.features.iter().map(String::as_str).collect();
        let sign = |name: &&str| format!("{}{name}", if active.contains(name) { '+' } else { '-' });
        let differing = active.symmetric_difference(&default).filter(|&&name| name != "default");
        Target {
            features: differing.map(sign).collect(),
            ..self.target(&artifact.package_id, &artifact.target)
        }
    }

    /// Returns the target that one of cargo's messages names.
    pub fn target(&self, package: &PackageId, target: &cargo_metadata::Target) -> Target {
        let member = self.metadata.packages.iter().find(|member| member.id == *package);
        let kinds = [
            (TargetKind::Bin, "bin"),
            (TargetKind::Test, "test"),
            (TargetKind::Example, "example"),
            (TargetKind::Bench, "bench"),
        ];
        Target {
            package: member.map_or_else(|| package_name(package), |member| member.name.to_string()),
            kind: kinds
                .into_iter()
                .find(|(kind, _)| target.kind.contains(kind))
                .map_or("lib", |(_, flag)| flag),
            name: target.name.clone(),
            manifest: member.map(|member| member.manifest_path.clone().into()).unwrap_or_default(),
            features: Vec::new(),
        }
    }
}

/// Returns whether the working directory belongs to a Cargo project. A folder that has a
/// `heapcheck.toml` and no `Cargo.toml` is independent of any project above it.
fn is_in_cargo_project() -> bool {
    for folder in std::env::current_dir().unwrap_or_default().ancestors() {
        if folder.join("Cargo.toml").exists() {
            return true;
        }
        if folder.join(config::FILE_NAME).exists() {
            return false;
        }
    }
    false
}

/// Returns the features that `default` turns on, directly or through others.
fn default_features(package: &cargo_metadata::Package) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    let mut pending = vec!["default"];
    while let Some(name) = pending.pop() {
        // `dependency/feature` turns on the feature of an optional dependency's own name as well.
        let feature = name.split('/').next().unwrap_or(name);
        if let Some(implied) = package.features.get(feature)
            && found.insert(feature)
        {
            pending.extend(implied.iter().map(String::as_str));
        }
    }
    found
}

/// Returns the name in a package id, which is `SOURCE#NAME@VERSION` or `PATH/NAME#VERSION`.
fn package_name(id: &PackageId) -> String {
    let (source, fragment) = id.repr.rsplit_once('#').unwrap_or((&id.repr, ""));
    match fragment.split_once('@') {
        Some((name, _version)) => name.to_owned(),
        None => source.rsplit('/').next().unwrap_or(source).to_owned(),
    }
}

impl Target {
    /// Returns the id that nextest gives to its binary.
    pub fn id(&self) -> String {
        match self.kind {
            "lib" => self.package.clone(),
            "test" | "doc" => format!("{}::{}", self.package, self.name),
            kind => format!("{}::{kind}/{}", self.package, self.name),
        }
    }

    /// Returns cargo's flags that select it within its package.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = vec![format!("--{}", self.kind)];
        if !["lib", "doc"].contains(&self.kind) {
            flags.push(self.name.clone());
        }
        flags
    }

    /// Returns whether libtest runs it. Cargo's metadata does not say, so this reads the manifest.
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
