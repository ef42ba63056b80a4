//! Attaches to threads, queues their statuses, and stops them to step over a breakpoint.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use super::observer::Debuggee;
use crate::os::probing::stops::{self, Restart, StopKind, ThreadStatus};
use crate::os::process;
use crate::os::ptrace::{LONGEST_STOPPING, Tracee};
use crate::os::waiting::Waiter;

/// The state of one traced thread.
pub struct TracedThread<'a> {
    pub root: u32,
    pub debuggee: Rc<Debuggee<'a>>,
    /// Whether it can run the program's code before its next stop.
    pub may_run: bool,
    pub is_in_syscall: bool,
    /// Whether a request to stop it may still make one of its system calls fail.
    pub was_interrupted: bool,
}

impl<'a> TracedThread<'a> {
    pub fn stopped(root: u32, debuggee: Rc<Debuggee<'a>>) -> Self {
        Self { root, debuggee, may_run: false, is_in_syscall: false, was_interrupted: false }
    }
}

/// All threads that the debugger traces.
pub struct TracedThreads<'a> {
    pub by_id: BTreeMap<Tracee, TracedThread<'a>>,
    waiter: Waiter,
    /// The statuses that have been collected, and not handled yet.
    queue: VecDeque<(Tracee, ThreadStatus)>,
    /// The statuses of new threads whose parent has not reported them yet.
    unannounced: BTreeMap<Tracee, ThreadStatus>,
}

impl<'a> TracedThreads<'a> {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            by_id: BTreeMap::new(),
            waiter: Waiter::new()?,
            queue: VecDeque::new(),
            unannounced: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, tracee: Tracee, thread: TracedThread<'a>) {
        self.by_id.insert(tracee, thread);
        if let Some(status) = self.unannounced.remove(&tracee) {
            self.queue.push_back((tracee, status));
        }
    }

    /// Attaches to all threads of a process. They are stopped when this returns, except for a
    /// command's, which first stops at its `exec`.
    pub fn attach(
        &mut self,
        pid: u32,
        debuggee: &Rc<Debuggee<'a>>,
        is_command: bool,
    ) -> io::Result<()> {
        let mut known = BTreeSet::new();
        loop {
            let new: Vec<u32> =
                process::threads(pid).filter(|&thread| known.insert(thread)).collect();
            if new.is_empty() {
                return Ok(());
            }
            for tracee in new.into_iter().map(Tracee) {
                match tracee.follow() {
                    Ok(()) => {
                        let thread = TracedThread::stopped(pid, Rc::clone(debuggee));
                        self.add(tracee, TracedThread { may_run: true, ..thread });
                    }
                    // A thread that is traced has started it, and will report it.
                    Err(_) if stops::is_traced_by_caller(tracee) => {}
                    Err(error) if process::thread_is_alive(pid, tracee.0) => return Err(error),
                    Err(_) => {}
                }
            }
            if !is_command {
                self.stop_all(debuggee);
            }
        }
    }

    /// Returns the next status to handle, or `None` if none comes within a tick.
    pub fn next_status(&mut self) -> Option<(Tracee, ThreadStatus)> {
        if self.queue.is_empty() {
            self.collect_status();
        }
        self.queue.pop_front()
    }

    /// Tells whether any status is queued, or any thread is alive and so may still have one.
    pub fn expects_status(&self) -> bool {
        !self.queue.is_empty() || self.by_id.keys().any(|&tracee| is_alive(tracee))
    }

    /// Waits up to a tick for a status and queues it. Tells whether one came.
    fn collect_status(&mut self) -> bool {
        let Some((tracee, status)) = self.waiter.next() else { return false };
        let status = ThreadStatus::from_raw(status);
        // An `exec` is reported under the main thread's id, even if that thread ended before the
        // probe began.
        if matches!(status, ThreadStatus::Stopped(StopKind::Exec))
            && !self.by_id.contains_key(&tracee)
            && let Ok(former_id) = tracee.event_subject()
            && let Some(former) = self.by_id.get(&former_id)
        {
            self.add(tracee, TracedThread::stopped(former.root, Rc::clone(&former.debuggee)));
        }
        if let Some(thread) = self.by_id.get_mut(&tracee) {
            thread.may_run = false;
            self.queue.push_back((tracee, status));
        } else {
            self.unannounced.insert(tracee, status);
        }
        true
    }

    /// Makes sure that no thread runs a program's code until the queued statuses are handled.
    fn stop_all(&mut self, debuggee: &Rc<Debuggee<'a>>) {
        let mut running = Vec::new();
        for (&tracee, thread) in &mut self.by_id {
            if thread.may_run
                && Rc::ptr_eq(&thread.debuggee, debuggee)
                && tracee.interrupt().is_ok()
            {
                thread.was_interrupted = true;
                running.push(tracee);
            }
        }
        let start = Instant::now();
        while !running.is_empty() && start.elapsed() < LONGEST_STOPPING {
            let got_status = self.collect_status();
            running
                .retain(|&tracee| self.by_id[&tracee].may_run && (got_status || is_alive(tracee)));
        }
    }

    /// Has a thread run the instruction under a breakpoint, and tells whether it did. If a signal
    /// comes first, that stays queued, and the thread will hit the breakpoint again.
    pub fn step_over(&mut self, tracee: Tracee, debuggee: &Rc<Debuggee<'a>>, address: u64) -> bool {
        self.stop_all(debuggee);
        debuggee.breakpoints.disable(address);
        let mut is_in_group_stop = false;
        let has_stepped = loop {
            if stops::restart(tracee, Restart::SingleStep, None).is_err() {
                break false;
            }
            let Some(index) = self.await_status(tracee) else { break false };
            let (_, ThreadStatus::Stopped(kind)) = self.queue[index] else { break false };
            match kind {
                StopKind::Signal(signal) if signal.is_trap() && tracee.has_trapped() => {
                    self.queue.remove(index);
                    break true;
                }
                StopKind::Interrupt | StopKind::GroupStop => {
                    self.queue.remove(index);
                    is_in_group_stop |= kind == StopKind::GroupStop;
                }
                _ => break false,
            }
        };
        debuggee.breakpoints.enable(address);
        if is_in_group_stop {
            // This makes it stop again, along with the other threads of its process.
            let _ = tracee.interrupt();
        }
        has_stepped
    }

    /// Waits for a thread's status, and returns its index in the queue unless the thread is gone.
    fn await_status(&mut self, tracee: Tracee) -> Option<usize> {
        loop {
            if let Some(index) = self.queue.iter().rposition(|&(queued, _)| queued == tracee) {
                return Some(index);
            }
            if !self.collect_status() && !is_alive(tracee) {
                return None;
            }
        }
    }
}

pub fn is_alive(Tracee(thread): Tracee) -> bool {
    process::thread_is_alive(thread, thread)
}
