//! Refuses settings that lie where heapcheck does not read them. Their budgets would never fail.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::file::FILE_NAME;
use crate::model::error::usage;
use crate::os::files::FileIdentity;
use crate::plan::source::shown;

/// The folders in which other tools keep their settings.
const SUBFOLDERS: [&str; 3] = ["", ".config", ".cargo"];

/// Fails if a file looks like the configuration and is not the one in `root`. It looks in `root`,
/// in the folders of the workspace's `members`, and from the working directory up to `root`.
pub fn refuse(root: &Path, members: &[PathBuf]) -> Result<()> {
    let here = std::env::current_dir().unwrap_or_default();
    // A package that is no member has settings of its own.
    let above_here = here
        .ancestors()
        .filter(|folder| folder.starts_with(root) && !folder.join("Cargo.toml").exists());
    let folders = [root].into_iter().chain(members.iter().map(PathBuf::as_path)).chain(above_here);
    let proper = root.join(FILE_NAME);
    let Some(file) = find(folders, &proper) else { return Ok(()) };
    let remedy = if proper.exists() { "move its settings into" } else { "rename it to" };
    let (file, proper) = (shown(&file), shown(&proper));
    let (file, proper) = (file.display(), proper.display());
    Err(usage(format!(
        "{file} would be ignored, because settings are read only from {proper}\nhelp: {remedy} {proper}, or choose a file with --config-file"
    )))
}

/// Returns the first file with a similar name in these folders, other than `proper` and links to it.
fn find<'a>(folders: impl Iterator<Item = &'a Path>, proper: &Path) -> Option<PathBuf> {
    let proper = FileIdentity::of(proper);
    let entries = folders
        .flat_map(|folder| SUBFOLDERS.map(|subfolder| folder.join(subfolder)))
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    entries
        .filter(|entry| is_similar(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .filter(|path| path.is_file() && FileIdentity::of(path) != proper)
        .min()
}

/// Whether a name is the configuration's, or a slip for it. The names of backups and of deliberate
/// variants, such as `heapcheck.ci.toml` and `heapcheck2.toml`, are not.
fn is_similar(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_', ' '], "");
    let name = name.trim_start_matches('.').trim_start_matches("cargo");
    let name =
        name.trim_end_matches(".txt").replace(".toml.toml", ".toml").replace(".config.", ".");
    strsim::damerau_levenshtein(&name, FILE_NAME) <= 1
        && !name.contains(|character: char| character.is_ascii_digit() || "~#".contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_similar_and_backups_variants_and_outputs_are_not() {
        let slips = "heapcheck.toml .heapcheck.toml Heapcheck.toml HEAPCHECK.TOML heapcheck.toml.txt \
                     heapcheck.toml.toml heap-check.toml cargo-heapcheck.toml heapchek.toml \
                     heapcheck.tml heapcheck.tmol heapcheck.config.toml";
        for name in slips.split(' ') {
            assert!(is_similar(name), "{name}");
        }
        let others = "heapcheck.toml~ heapcheck.toml.bak .heapcheck.toml.swp .#heapcheck.toml \
                      heapcheck.ci.toml heapcheck2.toml heapcheck.json heapcheck.xml heapcheck.html \
                      heapcheck.yml heapcheck.txt heapcheck Cargo.toml";
        for name in others.split(' ') {
            assert!(!is_similar(name), "{name}");
        }
    }
}
