//! The one scratch folder of a command: the tracer, and a name and a socket for each check.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use heapcheck_tracer::patch::SOCKET_FILE;
use heapcheck_tracer::protocol::{
    ATTACHED_PREFIX, LONGEST_TRACER_PATH, TRACER_FILE, TRACER_SUFFIX, TracerOptions,
};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol};
use rustix::fs::StatVfsMountFlags;
use tempfile::TempDir;

use super::patch_server;
use crate::model::resource_kinds::DeclaredFunction;
use crate::os::watchdog::{Message, Watchdog};

const TRACER: &[u8] = include_bytes!(env!("HEAPCHECK_TRACER"));

/// The room in a socket's path for the folder's name and a check's number.
const OWN_LENGTH: usize = "/heapcheck-123456/1234567-0".len() + TRACER_SUFFIX.len();

pub struct Scratch {
    folder: TempDir,
    checks: AtomicUsize,
    pub watchdog: Arc<Watchdog>,
}

impl Scratch {
    /// Makes the folder. The tracer in it has hooks for the declared `functions`.
    pub fn new(functions: &[DeclaredFunction]) -> Result<Self> {
        let tracer = super::exports::declare(TRACER, functions)?;
        let mut refusals = Vec::new();
        for parent in [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into(), "/var/tmp".into()] {
            match folder_with(&parent, TRACER_FILE, &tracer) {
                Ok(folder) => {
                    patch_server::start(listen(&folder.path().join(SOCKET_FILE))?)
                        .context("cannot start a thread")?;
                    let watchdog = Watchdog::start().context("cannot start a helper process")?;
                    watchdog.tell(&Message::Scratch(folder.path().to_owned()));
                    return Ok(Self {
                        folder,
                        checks: AtomicUsize::new(1),
                        watchdog: Arc::new(watchdog),
                    });
                }
                Err(error) => refusals.push(format!("{}: {error:#}", parent.display())),
            }
        }
        refusals.dedup();
        bail!(
            "there is no folder to put the tracer in ({})\nhelp: set TMPDIR to one that is writable and allows execution",
            refusals.join("; ")
        )
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Makes a fresh folder, which a worker that has dropped its privileges can read.
    pub fn new_folder(&self) -> Result<TempDir> {
        let folder = tempfile::Builder::new().prefix("tmp").tempdir_in(self.path())?;
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
        Ok(folder)
    }

    /// Makes a path to the tracer that no other check has.
    pub fn new_tracer_path(&self, options: TracerOptions) -> Result<PathBuf> {
        let number = self.checks.fetch_add(1, Ordering::Relaxed);
        let path = self.path().join(format!("{number}-{:x}{TRACER_SUFFIX}", options.digit()));
        std::os::unix::fs::symlink(TRACER_FILE, &path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }
}

/// Makes a folder with a tracer in it.
fn folder_with(parent: &Path, name: &str, contents: &[u8]) -> Result<TempDir> {
    // `LD_PRELOAD` has no quoting, and expands `$`.
    let is_plain =
        |text: &str| text.starts_with('/') && !text.contains([' ', ':', '\'', '$', '\t', '\n']);
    ensure!(parent.to_str().is_some_and(is_plain), "its path cannot be written in LD_PRELOAD");
    ensure!(
        parent.as_os_str().len() + OWN_LENGTH <= LONGEST_TRACER_PATH,
        "its path is too long for a socket"
    );
    ensure!(
        !rustix::fs::statvfs(parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
        "it is mounted noexec"
    );
    let folder = tempfile::Builder::new().prefix("heapcheck-").tempdir_in(parent)?;
    let tracer = folder.path().join(name);
    fs::write(&tracer, contents)?;
    // A process that drops its privileges must still reach both.
    fs::set_permissions(&tracer, Permissions::from_mode(0o555))?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o711))?;
    Ok(folder)
}

/// The files by which a running process finds the tracer, in a folder that it can see.
pub struct Visiting {
    /// The tracer's path, for the command and for that process.
    pub tracer: PathBuf,
    pub path_within: PathBuf,
    /// The socket at which the tracer asks for its patches.
    pub socket: UnixListener,
    _folder: TempDir,
    _watchdog: Watchdog,
}

impl Visiting {
    /// The error says what is wrong with each folder. In a container, `/dev` may be the only one
    /// that is writable.
    pub fn new(pid: u32) -> Result<Self, String> {
        let (root, mut refusals) = (PathBuf::from(format!("/proc/{pid}/root")), Vec::new());
        for parent in ["tmp", "dev/shm", "var/tmp", "run", "dev"] {
            match Self::within(&root, parent) {
                Ok(visiting) => return Ok(visiting),
                Err(error) => refusals.push(format!("/{parent}: {}", error.root_cause())),
            }
        }
        Err(refusals.join("; "))
    }

    fn within(root: &Path, parent: &str) -> Result<Self> {
        // The command would follow a link from its own root.
        ensure!(!root.join(parent).is_symlink(), "it is a link");
        let watchdog = Watchdog::start()?;
        let folder = folder_with(&root.join(parent), &attached_name(), TRACER)?;
        watchdog.tell(&Message::Scratch(folder.path().to_owned()));
        let tracer = folder.path().join(attached_name());
        Ok(Self {
            path_within: Path::new("/").join(tracer.strip_prefix(root)?),
            socket: listen(&folder.path().join(SOCKET_FILE))?,
            tracer,
            _folder: folder,
            _watchdog: watchdog,
        })
    }
}

/// Returns the file name of a tracer that is attached. Another version of it has another.
pub fn attached_name() -> String {
    format!("{ATTACHED_PREFIX}{:016x}-0{TRACER_SUFFIX}", xxhash_rust::xxh64::xxh64(TRACER, 0))
}

/// Returns the address of one of the tracer's functions, from the start of its first mapping.
pub fn export(name: &str) -> Option<u64> {
    let tracer = TRACER.to_vec();
    let elf = ElfFile64::<NativeEndian>::parse(&tracer[..]).ok()?;
    elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address())
}

/// Opens a socket for the traced processes.
pub fn listen(path: &Path) -> Result<UnixListener> {
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot listen at {}", path.display()))?;
    // Only root's children can become another user.
    let mode = if rustix::process::geteuid().is_root() { 0o666 } else { 0o600 };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(listener)
}
