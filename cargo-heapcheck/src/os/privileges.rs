//! Tells whether executing a file would change a process's privileges.

#![forbid(unsafe_code)]

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether the program would run as another user or group, or gain capabilities.
pub fn are_changed_by(program: &Path) -> bool {
    let Ok(file) = program.metadata() else { return false };
    let user = rustix::process::getuid();
    let group = rustix::process::getgid();
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != user.as_raw();
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != group.as_raw();
    changes_user || changes_group || (!user.is_root() && has_capabilities(program))
}

fn has_capabilities(program: &Path) -> bool {
    rustix::fs::getxattr(program, "security.capability", &mut [0u8; 64]).is_ok()
}
