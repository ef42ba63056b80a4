//! What a probe looks at: processes that are running, or a command that it starts and ends.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Resource, Rlimit, Signal};

use crate::model::error::usage;
use crate::os::interrupt::TICK;
use crate::os::orphans::Orphans;
use crate::os::process::{self, Identity};
use crate::os::{self, gate, ptrace};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Target {
    command: Vec<OsString>,
    child: Option<Child>,
    /// A command that puts itself in the background is still the target.
    orphans: Option<Orphans>,
    /// Those that were named or started.
    roots: Vec<Identity>,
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
            allow_more_descriptors();
            return prepare(&Vec::from_iter(self.roots.iter().map(|it| it.pid)));
        };
        self.orphans = Some(Orphans::adopt().context("cannot adopt the command's orphans")?);
        let mut command = Command::new(program);
        command.args(arguments);
        let (child, prepared) = gate::start(command, |pid| {
            self.roots.extend(Identity::of(pid));
            allow_more_descriptors();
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
    pub fn members(&mut self) -> Vec<Identity> {
        let mut members = self.roots.clone();
        members.extend(self.orphans().into_iter().filter_map(Identity::of));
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

    /// Those that are running.
    fn orphans(&mut self) -> Vec<u32> {
        let both = self.orphans.as_mut().zip(self.child.as_ref());
        both.map_or(Vec::new(), |(orphans, child)| orphans.running(child.id()))
    }

    pub fn is_running(&mut self) -> bool {
        self.roots.iter().any(|it| it.is_running()) || !self.orphans().is_empty()
    }

    /// Its CPU time so far, in user code and in the kernel. Only differences have a meaning.
    pub fn times(&mut self) -> [Duration; 2] {
        let members = self.members().into_iter().filter_map(|it| os::process::times(it.pid));
        // The time of an orphan that has ended has passed to this process.
        let own = os::process::times(std::process::id()).filter(|_| self.is_command());
        let ended = own.map(|own| process::CpuTimes {
            user: Duration::ZERO,
            kernel: Duration::ZERO,
            ..own
        });
        members.chain(ended).fold([Duration::ZERO; 2], |[user, kernel], times| {
            [user + times.user + times.children_user, kernel + times.kernel + times.children_kernel]
        })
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
            let start = Instant::now();
            self.members().iter().for_each(|it| it.signal(Signal::TERM));
            // One that is stuck in the kernel outlasts even SIGKILL.
            while self.is_running() && start.elapsed() < 2 * GRACE {
                if start.elapsed() > GRACE {
                    self.members().iter().for_each(|it| it.signal(Signal::KILL));
                }
                std::thread::sleep(TICK);
            }
        }
    }
}

/// A probe needs some for each process, or for each thread and processor. A command that has been
/// started keeps its own limit.
fn allow_more_descriptors() {
    let Rlimit { maximum, .. } = rustix::process::getrlimit(Resource::Nofile);
    // Where it is refused, the old limit may well do.
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

pub fn refusal(pid: u32, cause: &std::io::Error) -> anyhow::Error {
    anyhow!(
        "cannot attach to process {pid}: {cause}\nhelp: {}",
        ptrace::what_forbids_attaching(pid)
    )
}
