//! Changes files in the user's tree, whole or not at all.

#![forbid(unsafe_code)]

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use tempfile::NamedTempFile;

/// Writes the file, and its folder if need be. A reader sees the old text or the new.
pub fn replace(path: &Path, text: &str) -> io::Result<()> {
    replace_with(path, |out| out.write_all(text.as_bytes()))
}

/// Replaces the file with what `write` produces. A device or a pipe is simply written to.
pub fn replace_with<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<T, E> {
    let old = path.metadata();
    if old.as_ref().is_ok_and(|old| !old.is_file()) {
        return write_buffered(&File::create(path)?, write);
    }
    // A symbolic link is followed, so that its target is replaced and the link stays.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (file, result) = write_temporary(path, write)?;
    if let Ok(old) = old {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(result)
}

/// Writes a new file as [`replace`] does, but fails if the file exists.
pub fn create(path: &Path, text: &str) -> io::Result<()> {
    let (file, ()) = write_temporary(path, |out| out.write_all(text.as_bytes()))?;
    file.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
}

/// Writes a temporary file in the folder of `path`, from where it can be renamed atomically.
fn write_temporary<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<(NamedTempFile, T), E> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    let result = write_buffered(file.as_file(), write)?;
    file.as_file().sync_all()?;
    Ok((file, result))
}

fn write_buffered<T, E: From<io::Error>>(
    file: &File,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<T, E> {
    let mut out = BufWriter::new(file);
    let result = write(&mut out)?;
    out.flush()?;
    Ok(result)
}

/// Removes the file if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() { std::fs::remove_file(path) } else { Ok(()) }
}

/// Returns the root of the Git repository that `folder` is in.
pub fn repository(folder: &Path) -> Option<PathBuf> {
    folder.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}

/// What two paths have in common if writing to one changes the file of the other.
#[derive(Debug, PartialEq, Eq)]
pub enum FileIdentity {
    Existing {
        device: u64,
        inode: u64,
    },
    /// The path at which the file would be created, without links.
    Absent(PathBuf),
}

impl FileIdentity {
    pub fn of(path: &Path) -> Self {
        let existing = |path: &Path| {
            path.metadata().map(|file| Self::Existing { device: file.dev(), inode: file.ino() })
        };
        existing(path).unwrap_or_else(|_| {
            let resolved = resolve(&std::env::current_dir().unwrap_or_default(), path, &mut 0);
            existing(&resolved).unwrap_or(Self::Absent(resolved))
        })
    }
}

/// Follows `path` from `folder` as the kernel would, if the folders that are missing were created.
fn resolve(folder: &Path, path: &Path, links: &mut u32) -> PathBuf {
    /// The kernel follows no more links in one path.
    const MOST_LINKS: u32 = 40;

    let mut resolved = folder.to_owned();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else if *links < MOST_LINKS
            && let Ok(target) = resolved.join(component).read_link()
        {
            *links += 1;
            resolved = resolve(&resolved, &target, links);
        } else {
            resolved.push(component);
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_has_one_identity_by_any_path_whether_it_exists_or_not() {
        let folder = tempfile::TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        let identity = |name| FileIdentity::of(&path(name));
        for (target, link) in [(".", "here"), ("out", "link"), ("circle", "circle")] {
            symlink(target, path(link)).unwrap();
        }
        for exists in [false, true] {
            if exists {
                create(&path("out"), "").unwrap();
            }
            for name in ["./out", "here/out", "link", "new/../out"] {
                assert_eq!(identity(name), identity("out"), "{name}");
            }
            for name in ["other", "new/out", "circle"] {
                assert_ne!(identity(name), identity("out"), "{name}");
            }
        }
    }
}
