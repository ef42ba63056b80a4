//! Keeps track of what a probe looks at: running processes, or a command that it starts and ends.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use crate::model::error::usage;
use crate::os::interrupt::TICK;
use crate::os::orphans::Orphans;
use crate::os::probing::{descriptors, signals};
use crate::os::process::{self, Identity};
use crate::os::{gate, ptrace};

/// The time that a command has between `SIGTERM` and `SIGKILL`.
const KILL_DELAY: Duration = Duration::from_secs(2);

/// An amount of CPU time, by where it was spent.
#[derive(Clone, Copy, Default)]
pub struct CpuUsage {
    pub user: Duration,
    pub kernel: Duration,
}

/// The processes that are probed. Dropping this ends a command, but no process that was named.
#[derive(Default)]
pub struct Target {
    command: Vec<OsString>,
    child: Option<Child>,
    /// The command's orphans, since a command that puts itself in the background is still probed.
    orphans: Option<Orphans>,
    /// The processes that were named or started.
    roots: Vec<Identity>,
    /// The descendants that the roots had before the probe began. They are not probed.
    earlier_descendants: Vec<Identity>,
    /// The command's status, if the debugger has collected it.
    exit_status: Option<ExitStatus>,
}

impl Target {
    /// Makes the target for a command, which [`Self::begin`] starts.
    pub fn command(words: &[OsString]) -> Self {
        let mut target = Self::default();
        target.command = words.to_vec();
        target
    }

    /// Makes the target for running processes. An id that is no process's is a usage error.
    pub fn running(pids: &[u32]) -> Result<Self> {
        let mut target = Self::default();
        for &pid in pids {
            let Some(process) = Identity::of(pid) else {
                return Err(usage(format!(
                    "no process has the id {pid}\nhelp: `pgrep NAME` gives the ids of a program"
                )));
            };
            if let Some(leader) = process::status_field(pid, "Tgid")
                && leader != pid.to_string()
            {
                return Err(usage(format!(
                    "{pid} is a thread\nhelp: give the id of its process, {leader}"
                )));
            }
            if !target.roots.contains(&process) {
                target.roots.push(process);
            }
            target.earlier_descendants.extend(process::descendants(pid));
        }
        Ok(target)
    }

    pub fn is_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// Calls `attach` with the ids of the roots. A command's program runs only after that.
    pub fn begin<T>(&mut self, attach: impl FnOnce(&[u32]) -> Result<T>) -> Result<T> {
        // A probe needs descriptors for each process, or for each thread and processor. The limit is
        // raised only after a command has been forked, so that the command keeps the old one.
        let attach = |pids: &[u32]| {
            descriptors::raise_limit();
            attach(pids)
        };
        let Some((program, arguments)) = self.command.split_first() else {
            let pids: Vec<u32> = self.roots.iter().map(|root| root.pid).collect();
            return attach(&pids);
        };
        self.orphans = Some(Orphans::adopt().context("cannot adopt the command's orphans")?);
        let mut command = Command::new(program);
        command.args(arguments);
        let (child, attached) = gate::start(command, |pid| {
            self.roots.extend(Identity::of(pid));
            attach(&[pid])
        })?;
        self.child = Some(child.map_err(|cause| {
            usage(format!(
                "cannot start `{}`: {cause}\nhelp: check its path and its permissions",
                program.display()
            ))
        })?);
        attached.context("the command ended before it began")
    }

    /// Returns the roots, and all running processes that they have started since the probe began.
    pub fn processes(&mut self) -> Vec<Identity> {
        let mut found = self.roots.clone();
        found.extend(self.running_orphans().into_iter().filter_map(Identity::of));
        let mut next = 0;
        while let Some(&Identity { pid, .. }) = found.get(next) {
            for child in process::children(pid).into_iter().filter_map(Identity::of) {
                if !self.earlier_descendants.contains(&child) && !self.roots.contains(&child) {
                    found.push(child);
                }
            }
            next += 1;
        }
        found
    }

    fn running_orphans(&mut self) -> Vec<u32> {
        match (&mut self.orphans, &self.child) {
            (Some(orphans), Some(child)) => orphans.running(child.id()),
            _ => Vec::new(),
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.roots.iter().any(|root| root.is_running()) || !self.running_orphans().is_empty()
    }

    /// Returns the CPU time of all processes so far. Only the difference of two results has a meaning.
    pub fn cpu_usage(&mut self) -> CpuUsage {
        let mut usage = CpuUsage::default();
        for process in self.processes() {
            if let Some(times) = process::times(process.pid) {
                usage.user += times.user + times.children_user;
                usage.kernel += times.kernel + times.children_kernel;
            }
        }
        // The time of an orphan that has ended has passed to this process.
        if self.is_command()
            && let Some(own) = process::times(std::process::id())
        {
            usage.user += own.children_user;
            usage.kernel += own.children_kernel;
        }
        usage
    }

    /// Takes the status of a thread that has ended, and keeps it if it is the command's.
    pub fn note_exit(&mut self, thread: u32, status: ExitStatus) {
        if self.child.as_ref().is_some_and(|child| child.id() == thread) {
            self.exit_status = Some(status);
        }
    }

    /// Returns the command's status, if it has ended by itself.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.exit_status.or_else(|| self.child.as_mut()?.try_wait().ok()?)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if !self.is_command() || !self.is_running() {
            return;
        }
        let start = Instant::now();
        signals::terminate(&self.processes());
        // The wait has a limit, since a process that is stuck in the kernel outlasts even SIGKILL.
        while self.is_running() && start.elapsed() < 2 * KILL_DELAY {
            if start.elapsed() > KILL_DELAY {
                signals::kill(&self.processes());
            }
            std::thread::sleep(TICK);
        }
    }
}

/// Makes the error for a process that cannot be attached to, with the likely reason.
pub fn attach_error(pid: u32, cause: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot attach to process {pid}: {cause}\nhelp: {}",
        ptrace::what_forbids_attaching(pid)
    )
}
