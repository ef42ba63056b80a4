//! Tells each traced process how to patch the allocators that its modules have of their own.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use heapcheck_tracer::patch::{Answer, REFUSED};

use crate::observe::elf;
use crate::observe::entry_points::{EntryPoints, Hooks};

/// A process may be stopped in the middle of its question, and must hold up no other. Each that is
/// being answered takes a descriptor, though.
const THREADS: usize = 8;

/// A file's device, inode, size and time of change.
type Identity = (u64, u64, u64, i64, i64);

/// A module's entry points, or `None` if it is refused.
type Plan = Arc<OnceLock<Option<EntryPoints>>>;

#[derive(Default)]
struct Plans(Mutex<HashMap<Identity, Plan>>);

/// Answers at a socket until the command ends.
pub fn start(listener: UnixListener) -> io::Result<()> {
    let plans = Arc::new(Plans::default());
    let listener = Arc::new(listener);
    for _ in 0..THREADS {
        let (plans, listener) = (Arc::clone(&plans), Arc::clone(&listener));
        thread::Builder::new().name("patches".to_owned()).spawn(move || {
            for stream in listener.incoming().flatten() {
                // A process that gets no answer says so in its ledger.
                let _ = plans.answer(stream);
            }
        })?;
    }
    Ok(())
}

impl Plans {
    fn answer(&self, mut stream: UnixStream) -> io::Result<()> {
        let length = u32::from_ne_bytes(read(&mut stream)?);
        let mut path = Vec::new();
        (&stream).take(length.into()).read_to_end(&mut path)?;
        let path = PathBuf::from(OsString::from_vec(path));
        let plan = self.plan_for(&path);
        let Some(entry_points) = plan.get_or_init(|| entry_points(&path)) else {
            return stream.write_all(&REFUSED.to_ne_bytes());
        };
        stream.write_all(&(entry_points.count() as Answer).to_ne_bytes())?;
        if entry_points.count() == 0 {
            return Ok(());
        }
        let placement = [read(&mut stream)?, read(&mut stream)?].map(u64::from_ne_bytes);
        stream.write_all(&entry_points.island(placement).unwrap_or_default())
    }

    fn plan_for(&self, path: &Path) -> Plan {
        let Ok(file) = path.metadata() else { return Plan::default() };
        let identity = (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        Arc::clone(
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(identity).or_default(),
        )
    }
}

/// A module without a file, such as one that has been deleted, has nothing to patch.
fn entry_points(path: &Path) -> Option<EntryPoints> {
    match path.is_file().then(|| elf::open(path)).flatten() {
        Some(elf) => EntryPoints::of(&elf, path, Hooks::Exported).ok(),
        None => Some(EntryPoints::default()),
    }
}

fn read<const N: usize>(stream: &mut UnixStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}
