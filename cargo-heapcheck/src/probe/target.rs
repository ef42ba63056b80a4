//! What a probe looks at: processes that are running, or a command that it starts and ends.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::Signal;

use crate::status::usage;
use crate::system::interrupt::TICK;
use crate::system::process::{self, Identity};
use crate::system::{gate, ptrace};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Target {
    command: Vec<OsString>,
    child: Option<Child>,
    /// Those that were named or started.
    pub roots: Vec<Identity>,
    /// What ran below them before the probe began.
    bystanders: Vec<Identity>,
    /// How the command has ended, if a tracer has collected that.
    status: Option<i32>,
}

impl Target {
    pub fn command(words: &[OsString]) -> Self {
        let mut target = Self::default();
        target.command = words.to_vec();
        target
    }

    pub fn running(pids: &[u32]) -> Result<Self> {
        let mut target = Self::default();
        for &pid in pids {
            let process = Identity::of(pid).ok_or_else(|| {
                usage(format!(
                    "no process has the id {pid}\nhelp: `pgrep NAME` gives the ids of a program"
                ))
            })?;
            if let Some(leader) =
                process::status_field(pid, "Tgid").filter(|it| *it != pid.to_string())
            {
                return Err(usage(format!(
                    "{pid} is a thread\nhelp: give the id of its process, {leader}"
                )));
            }
            target.roots.extend((!target.roots.contains(&process)).then_some(process));
            target.bystanders.extend(process::descendants(pid));
        }
        Ok(target)
    }

    pub fn is_command(&self) -> bool {
        !self.command.is_empty()
    }

    /// `prepare` gets the processes. A command runs only after that.
    pub fn begin<T>(&mut self, prepare: impl FnOnce(&[u32]) -> Result<T>) -> Result<T> {
        let Some((program, arguments)) = self.command.split_first() else {
            return prepare(&Vec::from_iter(self.roots.iter().map(|it| it.pid)));
        };
        let mut command = Command::new(program);
        command.args(arguments);
        let (child, prepared) = gate::start(command, |pid| {
            self.roots.extend(Identity::of(pid));
            prepare(&[pid])
        })?;
        self.child = Some(child.map_err(|cause| {
            usage(format!(
                "cannot start `{}`: {cause}\nhelp: check its path and its permissions",
                program.display()
            ))
        })?);
        prepared.context("the command ended before it began")
    }

    /// The roots, and what they have started since.
    pub fn members(&self) -> Vec<Identity> {
        let mut members = self.roots.clone();
        let mut next = 0;
        while let Some(&Identity { pid, .. }) = members.get(next) {
            let children = process::children(pid).into_iter().filter_map(Identity::of);
            members.extend(Vec::from_iter(
                children.filter(|it| !self.bystanders.contains(it) && !self.roots.contains(it)),
            ));
            next += 1;
        }
        members
    }

    pub fn is_running(&self) -> bool {
        self.roots.iter().any(|it| it.is_running())
    }

    pub fn note_end(&mut self, pid: u32, status: i32) {
        if self.child.as_ref().is_some_and(|child| child.id() == pid) {
            self.status = Some(status);
        }
    }

    /// How the command ended, if it did so by itself.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.status.map(ExitStatus::from_raw).or_else(|| self.child.as_mut()?.try_wait().ok()?)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.is_command() && self.is_running() {
            let (members, start) = (self.members(), Instant::now());
            members.iter().for_each(|it| it.signal(Signal::TERM));
            while members.iter().any(|it| it.is_running()) && start.elapsed() < GRACE {
                std::thread::sleep(TICK);
            }
            members.iter().for_each(|it| it.signal(Signal::KILL));
        }
    }
}

pub fn refusal(pid: u32, cause: &std::io::Error) -> anyhow::Error {
    anyhow!(
        "cannot attach to process {pid}: {cause}\nhelp: {}",
        ptrace::what_forbids_attaching(pid)
    )
}
