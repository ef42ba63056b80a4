//! Chooses the configuration of a command, in a Cargo workspace or outside one.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::config::{self, Config, misplaced};
use super::source::shown;
use super::workspace::Workspace;
use crate::model::error::usage;

/// Reads the file that was asked for, or else the workspace's or the nearest. Unless one was asked
/// for, settings in any other place are an error.
pub fn read(asked: Option<&Path>, workspace: Option<&Workspace>) -> Result<Config> {
    let root = workspace.map_or_else(config::nearest_folder, |workspace| workspace.root.clone());
    if asked.is_none() {
        let members = workspace.into_iter().flat_map(Workspace::folders);
        let members: Vec<PathBuf> = members.map(|(_, folder)| folder).collect();
        misplaced::refuse(&root, &members)?;
        if let Some(manifest) = workspace.and_then(Workspace::manifest_with_settings) {
            return Err(usage(format!(
                "the table `metadata.heapcheck` in {} would be ignored\nhelp: move its settings into {}",
                shown(&manifest).display(),
                shown(&root.join(config::FILE_NAME)).display()
            )));
        }
    }
    Config::find(asked, &root)
}
