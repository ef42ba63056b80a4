//! A temporary checkout of another revision, and how cargo builds it beside the working tree.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::FlockOperation;
use tempfile::TempDir;

use super::cargo::Cargo;
use super::git::Repository;
use super::workspace::Workspace;
use crate::os::watchdog::{Message, Watchdog};

const LOCK_FILE: &str = "Cargo.lock";

/// An ignored file with more bytes is a log or a build product, and is not copied.
const LARGEST_IGNORED: u64 = 1 << 20;

/// The length of the name of the temporary folder, and the greatest of any other.
const NAME_LENGTH: usize = 8;
const LONGEST_NAME: usize = 200;

pub struct Checkout<'a> {
    repository: &'a Repository,
    /// The copy of the repository's root.
    root: PathBuf,
    _folder: TempDir,
    _watchdog: Watchdog,
    /// All checkouts of a project build the same files, so they take turns.
    _turn: Option<File>,
}

impl<'a> Checkout<'a> {
    /// Makes an empty one. Its path is as long as the repository's where that is possible, and
    /// otherwise longer, so that a test which copies paths never seems to have risen.
    pub fn new(
        repository: &'a Repository,
        cargo: &Cargo,
        workspace: Option<&Workspace>,
    ) -> Result<Self> {
        let turn =
            workspace.map(|workspace| take_turn(&own_folder(cargo, workspace))).transpose()?;
        let parent =
            std::env::temp_dir().canonicalize().context("cannot find the temporary folder")?;
        let mut missing = repository
            .root
            .as_os_str()
            .len()
            .saturating_sub(parent.as_os_str().len() + 1 + NAME_LENGTH);
        let prefix = if missing == 1 { "hc-" } else { "hc" };
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .context("cannot make a temporary folder")?;
        let watchdog = Watchdog::start().context("cannot start a helper process")?;
        watchdog.tell(&Message::Scratch(folder.path().to_owned()));
        let mut root = folder.path().to_owned();
        if needs_neighbours(repository)? {
            root = mirror(&repository.root, &root)
                .context("cannot link to the repository's neighbours")?;
            missing = 0;
        }
        while missing > 1 {
            let length = if missing > LONGEST_NAME { LONGEST_NAME / 2 } else { missing - 1 };
            root.push("_".repeat(length));
            missing -= length + 1;
        }
        Ok(Self { repository, root, _folder: folder, _watchdog: watchdog, _turn: turn })
    }

    pub fn switch_to(&self, commit: &str) -> Result<()> {
        self.repository.check_out(commit, &self.root)?;
        self.copy_ignored_files()
    }

    /// Builds and tests often read local settings, such as `.env`. Those are copied and not linked,
    /// so that nothing writes to the user's.
    fn copy_ignored_files(&self) -> Result<()> {
        for path in self.repository.ignored()? {
            let (file, copy) = (self.repository.root.join(&path), self.root.join(&path));
            let is_small = |file: fs::Metadata| file.is_file() && file.len() <= LARGEST_IGNORED;
            let has_place = copy.parent().is_some_and(Path::is_dir) && !copy.exists();
            if has_place && fs::metadata(&file).is_ok_and(is_small) {
                fs::copy(&file, &copy).with_context(|| {
                    format!("cannot copy {}, which git ignores\nhelp: make it readable, or move it away", file.display())
                })?;
            }
        }
        Ok(())
    }

    /// Returns the place in the checkout of a path in the repository. Any other path stays.
    pub fn place_of(&self, path: &Path) -> PathBuf {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        path.strip_prefix(&self.repository.root).map_or_else(
            |_| path.clone(),
            |inner| self.root.components().chain(inner.components()).collect(),
        )
    }

    /// Returns how to build the checkout, or `None` if its commit does not have the workspace.
    ///
    /// It shares the user's build folder, so that dependencies are built once. Cargo names the files
    /// of a local package alike in any checkout, so those get a setting that changes only the names.
    pub fn cargo(&self, cargo: &Cargo, workspace: &Workspace) -> Result<Option<Cargo>> {
        let root = self.place_of(&workspace.root);
        if !root.join("Cargo.toml").exists() {
            return Ok(None);
        }
        let (lock, users_lock) = (root.join(LOCK_FILE), workspace.root.join(LOCK_FILE));
        if !lock.exists() && users_lock.exists() {
            fs::copy(&users_lock, &lock).context("cannot copy Cargo.lock")?;
        }
        let here = self.place_of(&std::env::current_dir()?);
        let manifest = cargo.flag("--manifest-path").map(|path| self.place_of(Path::new(path)));
        let mut moved = cargo.clone();
        moved.folder = Some(if here.is_dir() { here } else { root.clone() });
        moved.users_flags = Some(cargo.build_flags());
        moved.messages.shows_json = false;
        moved.manifest_flags.retain(|flag| flag != "--locked");
        if let Some(manifest) = manifest {
            let manifest = if manifest.exists() { manifest } else { root.join("Cargo.toml") };
            moved.set_flag("--manifest-path", &manifest.to_string_lossy());
        }
        moved
            .set_flag("--target-dir", &own_folder(cargo, workspace).join("base").to_string_lossy());

        let text = |value: &str| toml::Value::from(value).to_string();
        let mut settings = vec![format!(
            "build.build-dir={}",
            text(&workspace.build_folder(cargo).to_string_lossy())
        )];
        let (profile, split) =
            (cargo.profile.as_deref().unwrap_or("dev"), unused_split_setting(&workspace.root));
        let mut packages =
            BTreeSet::from_iter(Workspace::find(&moved)?.packages().map(str::to_owned));
        packages.extend(local_packages(&lock));
        settings.extend(packages.iter().map(|package| {
            format!("profile.{profile}.package.{}.split-debuginfo={}", text(package), text(split))
        }));
        moved
            .manifest_flags
            .extend(settings.into_iter().flat_map(|setting| ["--config".to_owned(), setting]));
        Ok(Some(moved))
    }
}

/// Returns the folder for heapcheck's own files among a project's build products.
pub fn own_folder(cargo: &Cargo, workspace: &Workspace) -> PathBuf {
    workspace.target_folder(cargo).join("heapcheck")
}

fn take_turn(folder: &Path) -> Result<File> {
    let lock = || {
        fs::create_dir_all(folder)?;
        let file = File::create(folder.join("lock"))?;
        rustix::fs::flock(&file, FlockOperation::LockExclusive)?;
        std::io::Result::Ok(file)
    };
    lock().with_context(|| format!("cannot lock {}", folder.display()))
}

/// Returns a value of `split-debuginfo` that the user has not set. `off` is what Linux has anyway.
fn unused_split_setting(root: &Path) -> &'static str {
    let files = root
        .ancestors()
        .map(|folder| folder.join(".cargo/config.toml"))
        .chain([root.join("Cargo.toml")]);
    let texts = Vec::from_iter(files.filter_map(|file| fs::read_to_string(file).ok()));
    let in_files = texts
        .iter()
        .flat_map(|text| text.lines())
        .any(|line| line.contains("split-debuginfo") && line.contains("off"));
    let in_variables = std::env::vars_os().any(|(name, value)| {
        name.as_encoded_bytes().ends_with(b"_SPLIT_DEBUGINFO") && value == "off"
    });
    if in_files || in_variables { "unpacked" } else { "off" }
}

/// Lists the packages in a lock file that come from a path. Cargo reports a file that is damaged.
fn local_packages(lock: &Path) -> Vec<String> {
    let table: toml::Table =
        fs::read_to_string(lock).ok().and_then(|text| text.parse().ok()).unwrap_or_default();
    let packages = table.get("package").and_then(toml::Value::as_array).into_iter().flatten();
    let local = packages.filter(|package| package.get("source").is_none());
    local.filter_map(|package| Some(package.get("name")?.as_str()?.to_owned())).collect()
}

/// Whether a build reads something above the repository: a path dependency, or cargo's settings.
fn needs_neighbours(repository: &Repository) -> Result<bool> {
    let home = std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let mut above = repository.root.ancestors().skip(1).map(|folder| folder.join(".cargo"));
    let leads_out = |file: &PathBuf| {
        let way_out = format!(
            "={}",
            "../".repeat(file.components().filter(|part| part.as_os_str() != ".cargo").count())
        );
        let text = fs::read_to_string(repository.root.join(file)).unwrap_or_default();
        text.replace([' ', '"', '\''], "").contains(&way_out)
    };
    Ok(above.any(|folder| Some(&folder) != home.as_ref() && folder.join("config.toml").exists())
        || repository.files(&["*Cargo.toml", "*.cargo/config.toml"])?.iter().any(leads_out))
}

/// Rebuilds the folders above `root` below `top`, with links to all else in them. Returns its place there.
fn mirror(root: &Path, top: &Path) -> std::io::Result<PathBuf> {
    let (mut real, mut copy) = (PathBuf::from("/"), top.to_owned());
    for name in root.iter().skip(1) {
        // A folder that cannot be listed has nothing that a build could use by a relative path.
        for entry in fs::read_dir(&real)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != name)
        {
            symlink(entry.path(), copy.join(entry.file_name()))?;
        }
        real.push(name);
        copy.push(name);
        fs::create_dir(&copy)?;
    }
    Ok(copy)
}
