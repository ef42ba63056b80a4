//! Changes files in the user's tree, whole or not at all.

#![forbid(unsafe_code)]

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Writes the file, and its folder if need be. A reader sees the old text or the new.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    // Through a link, not over it.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let file = beside(path, text)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.persist(path).map(drop).map_err(|refusal| refusal.error)
}

/// The same, but it fails if the file exists.
pub fn create(path: &Path, text: &str) -> io::Result<()> {
    beside(path, text)?.persist_noclobber(path).map(drop).map_err(|refusal| refusal.error)
}

fn beside(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Removes the file if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() { std::fs::remove_file(path) } else { Ok(()) }
}

/// The top of the Git repository that `folder` is in.
pub fn repository(folder: &Path) -> Option<PathBuf> {
    folder.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}
