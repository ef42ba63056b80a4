//! Follows the threads of processes through their system calls, breakpoints, signals and forks.

mod breakpoints;
mod holding;
mod stops;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use anyhow::{Context, Result};

pub use self::breakpoints::Breakpoints;
use super::binaries::Binaries;
use super::pace::Pace;
use super::space::Space;
use super::target::{self, Target};
use crate::os::arch::Registers;
use crate::os::process;
use crate::os::ptrace::Tracee;
use crate::os::waiting::Waiter;

/// A program, with all threads and processes that share its memory.
pub struct Image<'a> {
    pub space: RefCell<Space<'a>>,
    pub breakpoints: Breakpoints,
}

/// A thread that has stopped.
pub struct Stop<'a, 'b> {
    pub thread: u32,
    /// The process of the target that it is in, or descends from.
    pub root: u32,
    pub image: &'b Image<'a>,
    pub registers: Registers,
}

pub trait Observer {
    const WANTS_SYSTEM_CALLS: bool;

    /// A program has been attached to, or executed.
    fn begins(&mut self, _: &Image) -> Result<()> {
        Ok(())
    }

    /// Between stops, and at least each tick, once all is attached.
    fn watches(&mut self, _: &Pace) -> Result<()> {
        Ok(())
    }

    fn enters_kernel(&mut self, _: &Stop) {}

    fn leaves_kernel(&mut self, _: &Stop, _: &mut Pace) {}

    /// The registers are those at the breakpoint.
    fn hits(&mut self, _: &Stop, _: &mut Pace) -> Result<()> {
        Ok(())
    }

    /// The thread has ended, or has executed another program.
    fn forgets(&mut self, thread: u32);
}

struct Thread<'a> {
    root: u32,
    image: Rc<Image<'a>>,
    /// Whether it can run code of its own before its next stop.
    is_loose: bool,
    is_in_kernel: bool,
    /// Whether our request to stop may yet break one of its system calls.
    was_interrupted: bool,
}

struct Follower<'a> {
    binaries: &'a Binaries<'a>,
    waiter: Waiter,
    threads: BTreeMap<Tracee, Thread<'a>>,
    /// Statuses that are still to be dealt with.
    pending: VecDeque<(Tracee, i32)>,
    /// Those of new threads whose parent has not told of them yet.
    early: BTreeMap<Tracee, i32>,
    is_leaving: bool,
}

/// Until the time is over or the target has ended. It leaves the processes as it found them.
pub fn follow(
    target: &mut Target,
    pace: &mut Pace,
    binaries: &Binaries,
    observer: &mut impl Observer,
) -> Result<()> {
    let waiter = Waiter::new().context("cannot set a timer")?;
    let mut follower = Follower {
        binaries,
        waiter,
        threads: BTreeMap::new(),
        pending: VecDeque::new(),
        early: BTreeMap::new(),
        is_leaving: false,
    };
    // Breakpoints that a panic left behind would kill the processes.
    let result = panic::catch_unwind(AssertUnwindSafe(|| follower.run(target, pace, observer)));
    follower.leave(target, pace, observer);
    result.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

impl<'a> Follower<'a> {
    fn run(
        &mut self,
        target: &mut Target,
        pace: &mut Pace,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let is_command = target.is_command();
        let attach =
            |&pid: &u32| self.attach(pid, is_command).map_err(|cause| target::refusal(pid, &cause));
        let images = target.begin(|pids| pids.iter().map(attach).collect::<Result<Vec<_>>>())?;
        images.into_iter().filter(|_| !is_command).try_for_each(|it| observer.begins(&it))?;
        pace.begin();
        while pace.goes_on() && !self.threads.is_empty() {
            observer.watches(pace)?;
            self.step(target, pace, observer)?;
        }
        Ok(())
    }

    fn image(&self, pid: u32) -> io::Result<Rc<Image<'a>>> {
        let space = Space::open(pid, self.binaries)?;
        let breakpoints = Breakpoints::new(&space.memory)?;
        Ok(Rc::new(Image { space: RefCell::new(space), breakpoints }))
    }

    fn adopt(&mut self, tracee: Tracee, root: u32, image: Rc<Image<'a>>, is_loose: bool) {
        let thread = Thread { root, image, is_loose, is_in_kernel: false, was_interrupted: false };
        self.threads.insert(tracee, thread);
        self.pending.extend(self.early.remove_entry(&tracee));
    }

    /// A command first stops at its `exec`. Other threads are all stopped when this returns.
    fn attach(&mut self, pid: u32, is_command: bool) -> io::Result<Rc<Image<'a>>> {
        let (image, mut known) = (self.image(pid)?, BTreeSet::new());
        let own = rustix::thread::gettid().as_raw_nonzero().to_string();
        loop {
            let new = Vec::from_iter(process::threads(pid).filter(|&thread| known.insert(thread)));
            if new.is_empty() {
                return Ok(image);
            }
            for thread in new {
                match Tracee(thread).follow() {
                    Ok(()) => self.adopt(Tracee(thread), pid, Rc::clone(&image), true),
                    // A thread that is followed has started it.
                    Err(_) if process::status_field(thread, "TracerPid").as_ref() == Some(&own) => {
                    }
                    Err(error) if process::thread_is_alive(pid, thread) => return Err(error),
                    Err(_) => {}
                }
            }
            if !is_command {
                self.hold(&image);
            }
        }
    }

    /// Deals with one stop or end, or waits a tick.
    fn step(
        &mut self,
        target: &mut Target,
        pace: &mut Pace,
        observer: &mut impl Observer,
    ) -> Result<()> {
        if self.pending.is_empty() {
            self.collect();
        }
        match self.pending.pop_front() {
            Some((tracee, status)) if libc::WIFSTOPPED(status) => {
                return self.stopped(tracee, status, pace, observer);
            }
            Some((tracee, status)) => {
                self.threads.remove(&tracee);
                observer.forgets(tracee.0);
                target.note_end(tracee.0, status);
            }
            None => {}
        }
        Ok(())
    }

    /// Tells whether a status came within a tick.
    fn collect(&mut self) -> bool {
        let Some((tracee, status)) = self.waiter.next() else { return false };
        // An `exec` is told under the main thread's id, even if that ended before we came.
        if status >> 16 == libc::PTRACE_EVENT_EXEC
            && !self.threads.contains_key(&tracee)
            && let Some(former) = tracee.event_subject().ok().and_then(|it| self.threads.get(&it))
        {
            self.adopt(tracee, former.root, Rc::clone(&former.image), false);
        }
        match self.threads.get_mut(&tracee) {
            Some(thread) => {
                thread.is_loose = false;
                self.pending.push_back((tracee, status));
            }
            None => self.early.extend([(tracee, status)]),
        }
        true
    }
}
