//! The processes of one check: the first, and every traced one that descends from it.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::listener::LedgerListener;
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;
use crate::observe::sites::CallTree;
use crate::observe::symbols::module_name;
use crate::os::child::Child;
use crate::os::interrupt::TICK;
use crate::os::orphans::Orphans;
use crate::os::process::Identity;
use crate::os::watchdog::{self, Message};

/// Asking which processes have ended costs a system call for each, so it is done this seldom.
const REAP_INTERVAL: Duration = Duration::from_millis(100);

/// Programs that only wait for the real one.
const WRAPPERS: [&str; 6] = ["sh", "dash", "bash", "busybox", "sleep", "timeout"];

pub fn is_wrapper(program: &Path) -> bool {
    WRAPPERS.contains(&&*module_name(program))
}

/// A process from one `fork` or `exec` to the next `exec`, or to its end.
pub struct TracedProcess {
    pub pid: u32,
    /// Its place in the order in which the processes started.
    pub order: usize,
    pub heap: Heap,
    /// Whether it ended by executing another program.
    pub was_replaced: bool,
    identity: Option<Identity>,
    /// Its place in the order in which the ledgers arrived.
    pub arrival: usize,
}

impl TracedProcess {
    /// Its sites go into `calls`.
    pub fn new(pid: u32, ledger: Ledger, arrival: usize, calls: &CallTree) -> Self {
        let (heap, identity) = (Heap::new(ledger, calls), Identity::of(pid));
        Self { pid, order: arrival, arrival, identity, heap, was_replaced: false }
    }

    /// Whether it runs a program such as a shell, which only waits for another.
    pub fn is_wrapper(&self) -> bool {
        is_wrapper(&self.heap.ledger.program())
    }

    pub fn is_running(&self) -> bool {
        self.identity.is_some_and(Identity::is_running)
    }
}

/// A program that a traced process, or a `vfork` child of it, has executed.
struct Executed {
    pid: u32,
    /// The arrival of the ledger that tells of it.
    arrival: usize,
    program: PathBuf,
}

/// How the command finds and stops the descendants of a process that it has started.
pub enum Containment {
    /// They are in a process group of their own, which also holds the orphans that are not traced.
    Group,
    /// The command adopts the orphans. They stay in its group, where a terminal can reach them.
    Subreaper(Orphans),
    /// The first process is a supervisor, which adopts the orphans and stops them all.
    Supervisor,
}

pub struct ProcessTree {
    pub first: Child,
    containment: Containment,
    listener: LedgerListener,
    running: BTreeMap<u32, TracedProcess>,
    ended: Vec<TracedProcess>,
    /// How many ledgers have arrived.
    pub arrivals: usize,
    /// For each pid, when its latest ledger arrived.
    latest_arrival: BTreeMap<u32, usize>,
    /// What the processes that are gone have executed.
    launches: Vec<Executed>,
    pub untraced_forks: usize,
    reaped: Instant,
}

impl ProcessTree {
    /// Starts the first process. `command` must already preload the listener's tracer.
    pub fn start(
        command: &mut Command,
        listener: LedgerListener,
        containment: Containment,
    ) -> std::io::Result<Self> {
        let is_group = matches!(containment, Containment::Group);
        if is_group {
            command.process_group(0);
        }
        let first = Child::spawn(command)?;
        if let Some(identity) = Identity::of(first.pid()) {
            listener.watchdog.tell(&Message::Process(identity));
        }
        if is_group {
            listener.watchdog.tell(&Message::Group(first.pid()));
        }
        Ok(Self {
            first,
            containment,
            listener,
            running: BTreeMap::new(),
            ended: Vec::new(),
            arrivals: 0,
            latest_arrival: BTreeMap::new(),
            launches: Vec::new(),
            untraced_forks: 0,
            reaped: Instant::now(),
        })
    }

    /// Sleeps for a tick, or until the first process ends or a ledger arrives.
    pub fn pause(&mut self) {
        self.pause_for(TICK);
    }

    pub fn pause_for(&mut self, limit: Duration) {
        match self.first.status() {
            Some(_) => std::thread::sleep(limit.min(REAP_INTERVAL / 50)),
            None => self.first.pause(Some(self.listener.source()), limit),
        }
    }

    /// Returns the first process once its ledger has arrived, and leaves it to the caller.
    pub fn receive_first(&mut self) -> Result<Option<TracedProcess>> {
        while let Some((pid, ledger)) = self.listener.receive()? {
            if pid == self.first.pid() {
                return Ok(Some(TracedProcess::new(pid, ledger, 0, &self.listener.calls)));
            }
            self.admit(pid, ledger);
        }
        Ok(None)
    }

    /// Takes in new ledgers and, now and then, notices which processes have ended.
    pub fn poll(&mut self) -> Result<()> {
        if self.reaped.elapsed() >= REAP_INTERVAL { self.reap() } else { self.receive() }
    }

    fn receive(&mut self) -> Result<()> {
        while let Some((pid, ledger)) = self.listener.receive()? {
            self.admit(pid, ledger);
        }
        Ok(())
    }

    fn admit(&mut self, pid: u32, ledger: Ledger) {
        self.arrivals += 1;
        let mut traced = TracedProcess::new(pid, ledger, self.arrivals, &self.listener.calls);
        if let Some(identity) = traced.identity {
            self.listener.watchdog.tell(&Message::Process(identity));
        }
        if let Some(mut before) = self.running.remove(&pid) {
            self.note_launches(&mut before);
            // A fork is a new process with an old id. An `exec` ends every block of the old program.
            if !traced.heap.ledger.is_fork() {
                (traced.order, before.was_replaced) = (before.order, true);
            }
            self.ended.push(before);
        }
        self.latest_arrival.insert(pid, traced.arrival);
        self.running.insert(pid, traced);
    }

    /// Takes in new ledgers, and notices which processes have ended.
    pub fn reap(&mut self) -> Result<()> {
        // A process may have sent another ledger just before its end, and another process may have
        // started meanwhile, so this is done when looking and receiving agree.
        self.receive()?;
        let is_gone = |traced: &&TracedProcess| !traced.is_running();
        let gone: Vec<(u32, usize)> = self
            .running
            .values()
            .filter(is_gone)
            .map(|traced| (traced.pid, traced.arrival))
            .collect();
        self.receive()?;
        for (pid, arrival) in gone {
            if self.latest_arrival.get(&pid) == Some(&arrival)
                && let Some(mut traced) = self.running.remove(&pid)
            {
                self.note_launches(&mut traced);
                self.ended.push(traced);
            }
        }
        self.orphans();
        self.reaped = Instant::now();
        Ok(())
    }

    fn note_launches(&mut self, traced: &mut TracedProcess) {
        // If this fails, so does reading the blocks, which reports it.
        let _ = traced.heap.ledger.catch_up();
        for (pid, program) in traced.heap.ledger.launches() {
            self.launches.push(Executed { pid, arrival: traced.arrival, program });
        }
        self.untraced_forks += traced.heap.ledger.header().untraced_forks.load(Relaxed) as usize;
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut TracedProcess> {
        self.running.values_mut()
    }

    /// Returns the processes that have ended. Dropping one frees its ledger.
    pub fn take_ended(&mut self) -> Vec<TracedProcess> {
        std::mem::take(&mut self.ended)
    }

    /// Forgets what was executed. A loop runs for long, and tells untraced programs by looking at them.
    pub fn forget_launches(&mut self) {
        self.launches.clear();
    }

    /// Returns the programs that were executed and have handed in no ledger, with their pids.
    pub fn untraced_launches(&self) -> Vec<(u32, PathBuf)> {
        let is_untraced = |launch: &&Executed| {
            self.latest_arrival.get(&launch.pid).is_none_or(|&arrival| arrival <= launch.arrival)
        };
        self.launches
            .iter()
            .filter(is_untraced)
            .map(|launch| (launch.pid, launch.program.clone()))
            .collect()
    }

    /// Returns the orphans that the command has adopted and that are running.
    fn orphans(&mut self) -> Vec<u32> {
        match &mut self.containment {
            Containment::Subreaper(orphans) => orphans.running(self.first.pid()),
            Containment::Group | Containment::Supervisor => Vec::new(),
        }
    }

    /// Returns how a process ended, if it was the command's own child by then.
    pub fn status_of(&mut self, pid: u32) -> Option<ExitStatus> {
        match &self.containment {
            _ if pid == self.first.pid() => self.first.status(),
            Containment::Subreaper(orphans) => orphans.statuses.get(&pid).copied(),
            Containment::Group | Containment::Supervisor => None,
        }
    }

    /// Whether every process is gone, and has had its ledger taken in.
    pub fn has_ended(&mut self) -> Result<bool> {
        let is_gone = self.first.status().is_some() && self.orphans().is_empty();
        if is_gone {
            self.reap()?;
        }
        Ok(is_gone && self.running.is_empty())
    }

    /// Returns every process that is still there: traced, adopted, or below one of those.
    pub fn processes(&mut self) -> Vec<Identity> {
        let first = self.first.status().is_none().then(|| self.first.pid());
        let own = first.into_iter().chain(self.orphans()).filter_map(Identity::of);
        let roots = own.chain(self.running.values().filter_map(|traced| traced.identity));
        let by_pid: BTreeMap<u32, Identity> = roots
            .flat_map(Identity::with_descendants)
            .map(|process| (process.pid, process))
            .collect();
        by_pid.into_values().collect()
    }

    pub fn signal(&mut self, signal: Signal) {
        for process in self.processes() {
            process.signal(signal);
        }
    }

    /// Kills every process, also those that are forked meanwhile.
    pub fn kill(&mut self) {
        for _ in 0..1000 {
            if self.has_ended().unwrap_or(false) {
                break;
            }
            self.signal(Signal::KILL);
            self.pause();
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill();
        if let Containment::Group = self.containment {
            // A group's id is not reused while it has members.
            watchdog::kill_group(self.first.pid());
            self.listener.watchdog.tell(&Message::GroupEnded(self.first.pid()));
        }
    }
}
