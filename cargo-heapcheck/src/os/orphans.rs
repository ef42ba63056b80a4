//! Adopts the descendants whose parents have ended, so that none can slip away unseen.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitOptions};

use super::process::{self, Identity};

/// Adoption is for the whole command, so this is only for one that runs a single check.
pub struct Orphans {
    /// The shell that executed the command may have left it children. They are not ours to touch.
    inherited: Vec<u32>,
    pub statuses: HashMap<u32, ExitStatus>,
}

impl Orphans {
    pub fn adopt() -> std::io::Result<Self> {
        let own =
            Identity::of(std::process::id()).map(Identity::with_descendants).unwrap_or_default();
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self {
            inherited: own.iter().map(|process| process.pid).collect(),
            statuses: HashMap::new(),
        })
    }

    /// Reaps those that have ended, and gives the rest. `first` is the child that has a handle.
    pub fn running(&mut self, first: u32) -> Vec<u32> {
        loop {
            let mut orphans = process::children(std::process::id());
            orphans.retain(|pid| *pid != first && !self.inherited.contains(pid));
            let found = orphans.len();
            orphans.retain(|&pid| !self.reap(pid));
            // One that has just ended may have left orphans of its own.
            if orphans.len() == found {
                return orphans;
            }
        }
    }

    fn reap(&mut self, pid: u32) -> bool {
        let waited = Pid::from_raw(pid as i32)
            .and_then(|pid| rustix::process::waitpid(Some(pid), WaitOptions::NOHANG).ok()?);
        self.statuses
            .extend(waited.map(|(_, status)| (pid, ExitStatus::from_raw(status.as_raw()))));
        waited.is_some()
    }
}
