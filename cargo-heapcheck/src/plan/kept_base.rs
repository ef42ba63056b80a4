//! Keeps the figures of base revisions among the build products, so that each is measured once.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::cargo::{self, Cargo};
use super::checkout;
use super::workspace::Workspace;
use crate::judge::base::Base;
use crate::model::partition::fingerprint;
use crate::os::files;
use crate::os::untraced::Errors;

/// The files of older bases are removed.
const MOST_FILES: usize = 20;

/// The file for one commit, toolchain and set of settings. It can be deleted at any time.
pub struct KeptBase(PathBuf);

#[derive(Serialize, Deserialize)]
struct Contents<B> {
    /// The number of variables that the environment had, and their bytes.
    environment: (usize, usize),
    base: B,
}

fn environment() -> (usize, usize) {
    let lengths = Vec::from_iter(std::env::vars_os().map(|(name, value)| name.len() + value.len()));
    (lengths.len(), lengths.iter().sum())
}

impl KeptBase {
    /// `settings` is all else that the figures depend on.
    pub fn new(
        commit: &str,
        cargo: &Cargo,
        workspace: &Workspace,
        settings: Vec<String>,
    ) -> Result<Self> {
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        let toolchain = cargo::run(rustc.arg("-vV"), Errors::Captured)?.stdout;
        let own_size =
            fs::metadata("/proc/self/exe").context("cannot find heapcheck's own file")?.len();
        let mut parts = vec![toolchain, format!("{} {own_size}", env!("CARGO_PKG_VERSION"))];
        parts.push(workspace.root.as_os_str().len().to_string());
        let is_for_builds = |(name, _): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            name.ends_with("RUSTFLAGS") || name.starts_with("CARGO_PROFILE_")
        };
        parts.extend(
            std::env::vars_os().filter(is_for_builds).map(|variable| format!("{variable:?}")),
        );
        parts.extend(cargo.build_flags().into_iter().chain(settings));
        let name = format!("{commit}-{}.json", fingerprint(parts.iter().map(String::as_str)));
        Ok(Self(checkout::own_folder(cargo, workspace).join("figures").join(name)))
    }

    /// Returns what is kept, without the checks that a change of the environment has outdated.
    pub fn read(&self) -> Option<Base> {
        let Contents::<Base> { environment: earlier, mut base } =
            serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        base.records.retain(|_, record| !record.depends_on_machine || earlier == environment());
        Some(base)
    }

    pub fn write(&self, base: &Base) -> Result<()> {
        let text = serde_json::to_string(&Contents { environment: environment(), base })?;
        files::replace(&self.0, &text)
            .with_context(|| format!("cannot write {}", self.0.display()))?;
        self.0.parent().map_or(Ok(()), remove_oldest)
    }
}

fn remove_oldest(folder: &Path) -> Result<()> {
    let mut kept = Vec::from_iter(fs::read_dir(folder)?.flatten());
    kept.sort_by_cached_key(|file| {
        std::cmp::Reverse(file.metadata().and_then(|file| file.modified()).ok())
    });
    Ok(kept.iter().skip(MOST_FILES).try_for_each(|file| files::remove(&file.path()))?)
}
