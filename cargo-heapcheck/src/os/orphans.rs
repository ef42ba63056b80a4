//! Adopts the descendants whose parents have ended, so that none goes unnoticed.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{Pid, WaitOptions};

use super::process::{self, Identity};

/// The orphans that the command has adopted. Adoption applies to the whole process, so only a
/// command that runs a single check may use this.
pub struct Orphans {
    /// The processes that were there before adoption began, which are left alone. A shell that
    /// executes the command can leave it children.
    inherited: Vec<u32>,
    /// How each reaped orphan ended, by pid.
    pub statuses: HashMap<u32, ExitStatus>,
}

impl Orphans {
    /// Makes the command the parent of every descendant whose own parent ends.
    pub fn adopt() -> std::io::Result<Self> {
        let own_tree =
            Identity::of(std::process::id()).map(Identity::with_descendants).unwrap_or_default();
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self {
            inherited: own_tree.iter().map(|process| process.pid).collect(),
            statuses: HashMap::new(),
        })
    }

    /// Reaps the orphans that have ended, and returns the others. `first` is the child that the
    /// command started itself, which is left to its handle.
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

    /// Reaps a child if it has ended, and returns whether it had.
    fn reap(&mut self, pid: u32) -> bool {
        let Some(child) = Pid::from_raw(pid as i32) else { return false };
        let Ok(Some((_, status))) = rustix::process::waitpid(Some(child), WaitOptions::NOHANG)
        else {
            return false;
        };
        self.statuses.insert(pid, ExitStatus::from_raw(status.as_raw()));
        true
    }
}
