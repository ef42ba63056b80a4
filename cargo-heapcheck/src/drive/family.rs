//! The processes of one check: the first, and every traced one that descends from it.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::inbox::Inbox;
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;
use crate::observe::sites::CallTree;
use crate::os::child::Child;
use crate::os::interrupt::TICK;
use crate::os::orphans::Orphans;
use crate::os::process::Identity;
use crate::os::watchdog::{self, Message};

/// Asking which processes have ended costs a system call for each, so it is done this seldom.
const SWEEP: Duration = Duration::from_millis(100);

/// A process from one `fork` or `exec` to the next `exec`, or to its end.
pub struct Image {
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

pub struct Family {
    pub first: Child,
    is_group: bool,
    inbox: Inbox,
    orphans: Option<Orphans>,
    running: BTreeMap<u32, Image>,
    ended: Vec<Image>,
    pub stacks: CallTree,
    pub arrivals: usize,
    /// For each pid, when its latest ledger arrived.
    latest_arrival: BTreeMap<u32, usize>,
    /// What the images that are gone have executed: the pid, the image's arrival, the program.
    launches: Vec<(u32, usize, PathBuf)>,
    pub untraced_forks: usize,
    swept: Instant,
}

impl Family {
    /// `command` must already preload the inbox's tracer.
    pub fn start(
        command: &mut Command,
        inbox: Inbox,
        orphans: Option<Orphans>,
    ) -> std::io::Result<Self> {
        let first = Child::spawn(command)?;
        Identity::of(first.pid()).inspect(|&it| inbox.watchdog.tell(&Message::Process(it)));
        Ok(Self {
            first,
            is_group: false,
            inbox,
            orphans,
            running: BTreeMap::new(),
            ended: Vec::new(),
            stacks: CallTree::default(),
            arrivals: 0,
            latest_arrival: BTreeMap::new(),
            launches: Vec::new(),
            untraced_forks: 0,
            swept: Instant::now(),
        })
    }

    /// The same in a process group of its own, which also holds the orphans that were not traced.
    pub fn start_group(command: &mut Command, inbox: Inbox) -> std::io::Result<Self> {
        let mut family = Self::start(command.process_group(0), inbox, None)?;
        family.is_group = true;
        family.inbox.watchdog.tell(&Message::Group(family.first.pid()));
        Ok(family)
    }

    /// Sleeps for a tick, or until the first process ends or a ledger arrives.
    pub fn pause(&mut self) {
        self.pause_for(TICK);
    }

    pub fn pause_for(&mut self, limit: Duration) {
        match self.first.status() {
            Some(_) => std::thread::sleep(limit.min(SWEEP / 50)),
            None => self.first.pause(Some(self.inbox.source()), limit),
        }
    }

    /// Waits for the first process's first ledger, and keeps it out of the family's care.
    pub fn receive_first(&mut self) -> Result<Option<Ledger>> {
        while let Some((pid, ledger)) = self.inbox.receive()? {
            if pid == self.first.pid() {
                return Ok(Some(ledger));
            }
            self.admit(pid, ledger);
        }
        Ok(None)
    }

    /// Takes in new ledgers and, now and then, notices which processes have ended.
    pub fn tend(&mut self) -> Result<()> {
        if self.swept.elapsed() >= SWEEP { self.sweep() } else { self.receive() }
    }

    fn receive(&mut self) -> Result<()> {
        while let Some((pid, ledger)) = self.inbox.receive()? {
            self.admit(pid, ledger);
        }
        Ok(())
    }

    fn admit(&mut self, pid: u32, ledger: Ledger) {
        self.arrivals += 1;
        let mut image = Image {
            pid,
            order: self.arrivals,
            identity: Identity::of(pid),
            arrival: self.arrivals,
            heap: Heap::new(ledger, &self.stacks),
            was_replaced: false,
        };
        image.identity.inspect(|&it| self.inbox.watchdog.tell(&Message::Process(it)));
        if let Some(mut before) = self.running.remove(&pid) {
            self.note_launches(&mut before);
            // A fork is a new process with an old id. An `exec` ends every block of the old image.
            if !image.heap.ledger.is_fork() {
                (image.order, before.was_replaced) = (before.order, true);
            }
            self.ended.push(before);
        }
        self.latest_arrival.insert(pid, image.arrival);
        self.running.insert(pid, image);
    }

    pub fn sweep(&mut self) -> Result<()> {
        // A process may have sent another ledger just before its end, and another process may have
        // started meanwhile, so this is done when looking and receiving agree.
        self.receive()?;
        let is_gone = |image: &&Image| !image.identity.is_some_and(Identity::is_running);
        let gone: Vec<(u32, usize)> =
            self.running.values().filter(is_gone).map(|image| (image.pid, image.arrival)).collect();
        self.receive()?;
        for (pid, arrival) in gone {
            if self.latest_arrival.get(&pid) == Some(&arrival)
                && let Some(mut image) = self.running.remove(&pid)
            {
                self.note_launches(&mut image);
                self.ended.push(image);
            }
        }
        self.orphans();
        self.swept = Instant::now();
        Ok(())
    }

    fn note_launches(&mut self, image: &mut Image) {
        // If this fails, so does reading the blocks, which reports it.
        let _ = image.heap.ledger.catch_up();
        self.launches.extend(
            image
                .heap
                .ledger
                .launches()
                .into_iter()
                .map(|(pid, program)| (pid, image.arrival, program)),
        );
        self.untraced_forks += image.heap.ledger.header().untraced_forks.load(Relaxed) as usize;
    }

    pub fn running(&mut self) -> impl Iterator<Item = &mut Image> {
        self.running.values_mut()
    }

    /// The images that have ended. Dropping one frees its ledger.
    pub fn take_ended(&mut self) -> Vec<Image> {
        std::mem::take(&mut self.ended)
    }

    /// A loop runs for long, and tells untraced programs by looking at them.
    pub fn forget_launches(&mut self) {
        self.launches.clear();
    }

    /// Programs that were executed and have handed in no ledger, with their pids.
    pub fn untraced_launches(&self) -> Vec<(u32, PathBuf)> {
        let is_untraced = |&&(pid, launched, _): &&(u32, usize, PathBuf)| {
            self.latest_arrival.get(&pid).is_none_or(|&arrived| arrived <= launched)
        };
        self.launches
            .iter()
            .filter(is_untraced)
            .map(|(pid, _, program)| (*pid, program.clone()))
            .collect()
    }

    fn orphans(&mut self) -> Vec<u32> {
        self.orphans.as_mut().map(|orphans| orphans.running(self.first.pid())).unwrap_or_default()
    }

    /// How a process ended, if it was the command's own child by then.
    pub fn status_of(&mut self, pid: u32) -> Option<ExitStatus> {
        if pid == self.first.pid() {
            self.first.status()
        } else {
            self.orphans.as_ref()?.statuses.get(&pid).copied()
        }
    }

    /// Whether every process is gone, and has had its ledger taken in.
    pub fn has_ended(&mut self) -> Result<bool> {
        let is_gone = self.first.status().is_some() && self.orphans().is_empty();
        if is_gone {
            self.sweep()?;
        }
        Ok(is_gone && self.running.is_empty())
    }

    /// Every process that is still there: traced, adopted, or below one of those.
    pub fn processes(&mut self) -> Vec<Identity> {
        let first = self.first.status().is_none().then(|| self.first.pid());
        let own = first.into_iter().chain(self.orphans()).filter_map(Identity::of);
        let roots = own.chain(self.running.values().filter_map(|image| image.identity));
        let by_pid: BTreeMap<u32, Identity> = roots
            .flat_map(Identity::with_descendants)
            .map(|process| (process.pid, process))
            .collect();
        by_pid.into_values().collect()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.processes().into_iter().for_each(|process| process.signal(signal));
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

impl Drop for Family {
    fn drop(&mut self) {
        self.kill();
        if self.is_group {
            // A group's id is not reused while it has members.
            watchdog::kill_group(self.first.pid());
            self.inbox.watchdog.tell(&Message::GroupEnded(self.first.pid()));
        }
    }
}
