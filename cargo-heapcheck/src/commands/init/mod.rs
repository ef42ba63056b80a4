//! `cargo heapcheck init` writes a `heapcheck.toml`, and a workflow if asked, without overwriting.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::cli::{Build, InitOptions};
use crate::model::error::usage;
use crate::model::status::Status;
use crate::os::files;
use crate::plan::workspace::Workspace;
use crate::plan::{config, source};
use crate::report::terminal::Terminal;

const CONFIGURATION: &str = include_str!("heapcheck.toml");
const WORKFLOW: &str = include_str!("workflow.yml");
const WORKFLOW_PATH: &str = ".github/workflows/heapcheck.yml";

pub fn perform(options: &InitOptions, terminal: &Terminal) -> Result<Status> {
    let root = root(options)?;
    let mut wanted = vec![(root.join(config::FILE_NAME), CONFIGURATION.to_owned())];
    if options.workflow {
        let repository = files::repository(&root).unwrap_or_else(|| root.clone());
        let folder = root.strip_prefix(&repository).unwrap_or(Path::new(""));
        wanted.push((repository.join(WORKFLOW_PATH), workflow(folder, options.git.as_deref())?));
    }
    let (present, absent): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|(path, _)| path.symlink_metadata().is_ok());
    let name = |path: &Path| source::shown(path).display().to_string();
    if absent.is_empty() {
        let path = name(&present[present.len() - 1].0);
        return Err(usage(format!(
            "{path} already exists\nhelp: edit it, or move it away to start afresh"
        )));
    }
    for (path, _) in &present {
        terminal.status("Kept", &name(path));
    }
    for (path, text) in absent {
        files::create(&path, &text)
            .map_err(|error| usage(format!("cannot write {}: {error}", name(&path))))?;
        terminal.status("Created", &name(&path));
    }
    if options.workflow && options.git.is_none() {
        terminal.note("the workflow installs from crates.io, where heapcheck is not published yet; set HEAPCHECK_GIT in it to the URL of heapcheck's repository");
    }
    Ok(Status::Clean)
}

/// Returns the workspace's root or, outside a Cargo project, the working directory.
fn root(options: &InitOptions) -> Result<PathBuf> {
    let build = Build { manifest_path: options.manifest_path.clone(), ..Build::default() };
    match Workspace::find_if_any(&build.cargo(&options.appearance))? {
        Some(workspace) => Ok(workspace.root),
        None => Ok(std::env::current_dir()?),
    }
}

/// Returns the workflow for a project that lies in this folder of its repository.
fn workflow(folder: &Path, git: Option<&str>) -> Result<String> {
    let folder = if folder.as_os_str().is_empty() { ".".into() } else { folder.to_string_lossy() };
    let values = [
        ("@FOLDER@", scalar(&folder)?),
        ("@GIT@", scalar(git.unwrap_or_default())?),
        ("@VERSION@", env!("CARGO_PKG_VERSION").to_owned()),
    ];
    // One pass, so that no value is taken for a later mark.
    let (mut text, mut rest) = (String::new(), WORKFLOW);
    for (mark, value) in &values {
        let (before, after) = rest.split_once(mark).unwrap_or((rest, ""));
        text.extend([before, value]);
        rest = after;
    }
    Ok(text + rest)
}

fn scalar(text: &str) -> Result<String> {
    // GitHub would evaluate this as an expression, even in quotes.
    if text.contains("${{") {
        return Err(usage(format!("a workflow cannot name `{text}`\nhelp: rename it")));
    }
    Ok(serde_json::to_string(text)?)
}
