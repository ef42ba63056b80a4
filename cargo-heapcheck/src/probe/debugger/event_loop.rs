//! Handles each stop of a traced thread, from attaching to detaching.
//!
//! The results of most requests are ignored. A request fails only if its thread has been killed, and
//! then the thread's end is reported next.

use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use syscalls::Errno;

use super::observer::{Debuggee, Observer, StoppedThread};
use super::threads::{TracedThread, TracedThreads, is_alive};
use crate::observe::binaries::Binaries;
use crate::os::arch::{Position, Registers, calls};
use crate::os::probing::stops::{self, PendingSignal, Restart, StopKind, ThreadStatus};
use crate::os::ptrace::{LONGEST_STOPPING, Tracee};
use crate::probe::target::{self, Target};
use crate::probe::timer::ProbeTimer;

struct Debugger<'a, 'b, 'c, O> {
    binaries: &'a Binaries<'a>,
    threads: TracedThreads<'a>,
    timer: &'b mut ProbeTimer<'c>,
    observer: &'b mut O,
    /// Whether the probe is over, and each thread is to be let go at its next stop.
    is_detaching: bool,
}

/// The thing to do with a thread once its stop has been handled.
enum NextAction {
    Restart(Option<PendingSignal>),
    /// The thread has been restarted or detached already, or has another status queued.
    Nothing,
}

/// Traces the target until the time is over or it has ended, and leaves its processes as they were.
pub fn run(
    target: &mut Target,
    timer: &mut ProbeTimer,
    binaries: &Binaries,
    observer: &mut impl Observer,
) -> Result<()> {
    let threads = TracedThreads::new().context("cannot set a timer")?;
    let mut debugger = Debugger { binaries, threads, timer, observer, is_detaching: false };
    // Breakpoints that a panic left behind would kill the processes.
    let result = panic::catch_unwind(AssertUnwindSafe(|| debugger.trace(target)));
    debugger.detach(target);
    result.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

impl<'a, O: Observer> Debugger<'a, '_, '_, O> {
    fn trace(&mut self, target: &mut Target) -> Result<()> {
        let is_command = target.is_command();
        let debuggees: Vec<Rc<Debuggee>> =
            target.begin(|pids| pids.iter().map(|&pid| self.attach(pid, is_command)).collect())?;
        for debuggee in debuggees {
            // A command's program is reported at its `exec`.
            if !is_command {
                self.observer.on_new_program(&debuggee)?;
            }
        }
        self.timer.start();
        while self.timer.tick() && !self.threads.by_id.is_empty() {
            self.observer.on_tick(self.timer)?;
            self.handle_next_status(target)?;
        }
        Ok(())
    }

    fn attach(&mut self, pid: u32, is_command: bool) -> Result<Rc<Debuggee<'a>>> {
        let explain = |cause| target::attach_error(pid, &cause);
        let debuggee = Rc::new(Debuggee::open(pid, self.binaries).map_err(explain)?);
        self.threads.attach(pid, &debuggee, is_command).map_err(explain)?;
        Ok(debuggee)
    }

    /// Removes the breakpoints, and lets all threads go. The kernel lets go of one that does not stop
    /// in time when the calling thread ends.
    fn detach(&mut self, target: &mut Target) {
        self.is_detaching = true;
        for (tracee, thread) in &self.threads.by_id {
            thread.debuggee.breakpoints.disable_all();
            let _ = tracee.interrupt();
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST_STOPPING && self.threads.expects_status() {
            // An error with one thread must not keep the others from being let go.
            let _ = self.handle_next_status(target);
        }
    }

    /// Handles one stop or end of a thread, or waits for a tick if there is none.
    fn handle_next_status(&mut self, target: &mut Target) -> Result<()> {
        match self.threads.next_status() {
            Some((tracee, ThreadStatus::Stopped(kind))) => self.handle_stop(tracee, kind)?,
            Some((tracee, ThreadStatus::Ended(status))) => {
                self.forget(tracee);
                target.note_exit(tracee.0, status);
            }
            None => {}
        }
        Ok(())
    }

    fn forget(&mut self, tracee: Tracee) {
        self.threads.by_id.remove(&tracee);
        self.observer.on_thread_gone(tracee.0);
    }

    fn handle_stop(&mut self, tracee: Tracee, kind: StopKind) -> Result<()> {
        let Some(thread) = self.threads.by_id.get_mut(&tracee) else { return Ok(()) };
        let Ok(registers) = tracee.registers() else { return Ok(()) };
        if matches!(kind, StopKind::Exec | StopKind::Clone) {
            thread.is_in_syscall = true;
        }
        let debuggee = Rc::clone(&thread.debuggee);
        let stopped =
            StoppedThread { id: tracee.0, root: thread.root, debuggee: &debuggee, registers };
        let next = match kind {
            StopKind::Syscall => Ok(self.handle_syscall(&stopped)),
            StopKind::Signal(signal) if is_at_breakpoint(&stopped, signal) => {
                self.handle_breakpoint(stopped, &debuggee)
            }
            StopKind::Signal(signal) => {
                // An ignored signal interrupts a system call only because the thread is traced.
                let _ = tracee.hide_stop(&registers);
                Ok(NextAction::Restart(Some(signal)))
            }
            StopKind::Interrupt | StopKind::GroupStop => Ok(self.handle_interrupt(&stopped, kind)),
            StopKind::Exec => self.handle_exec(tracee).map(|()| NextAction::Restart(None)),
            StopKind::Clone => {
                self.handle_clone(&stopped, &debuggee).map(|()| NextAction::Restart(None))
            }
        };
        // `restart` counts the references to the debuggee.
        drop(debuggee);
        match next {
            Ok(NextAction::Restart(signal)) => self.restart(tracee, signal),
            Ok(NextAction::Nothing) => {}
            Err(error) => {
                self.restart(tracee, None);
                return Err(error);
            }
        }
        Ok(())
    }

    fn handle_syscall(&mut self, stopped: &StoppedThread) -> NextAction {
        let tracee = Tracee(stopped.id);
        let Some(thread) = self.threads.by_id.get_mut(&tracee) else { return NextAction::Nothing };
        let is_entry = !thread.is_in_syscall;
        thread.is_in_syscall = is_entry;
        if !is_entry && thread.was_interrupted {
            thread.was_interrupted = false;
            if Errno::from_ret(calls::syscall_result(&stopped.registers) as usize)
                == Err(Errno::EINTR)
            {
                // A call can be started again only from the kind of stop that this brings about.
                let _ = tracee.interrupt();
            }
        }
        if !self.is_detaching {
            if is_entry {
                self.observer.on_syscall_entry(stopped);
            } else {
                self.observer.on_syscall_exit(stopped, self.timer);
            }
        }
        NextAction::Restart(None)
    }

    fn handle_breakpoint(
        &mut self,
        mut stopped: StoppedThread,
        debuggee: &Rc<Debuggee<'a>>,
    ) -> Result<NextAction> {
        let tracee = Tracee(stopped.id);
        stopped.registers = calls::before_breakpoint(&stopped.registers);
        let _ = tracee.set_registers(&stopped.registers);
        if !self.is_detaching {
            if !self.threads.step_over(tracee, debuggee, stopped.position().instruction) {
                return Ok(NextAction::Nothing);
            }
            self.observer.on_breakpoint(&stopped, self.timer)?;
        }
        Ok(NextAction::Restart(None))
    }

    /// Handles a stop that the debugger has asked for, or that is due to job control.
    fn handle_interrupt(&mut self, stopped: &StoppedThread, kind: StopKind) -> NextAction {
        let tracee = Tracee(stopped.id);
        let _ = tracee.hide_stop(&stopped.registers);
        if !self.is_detaching {
            if kind == StopKind::Interrupt {
                return NextAction::Restart(None);
            }
            let _ = stops::restart(tracee, Restart::Listen, None);
        } else if !stopped.debuggee.breakpoints.is_empty() && stops::has_queued_trap(tracee) {
            // It has hit a breakpoint, whose signal would kill it once it is detached.
            let _ = stops::restart(tracee, Restart::Continue, None);
        } else {
            self.threads.by_id.remove(&tracee);
            let _ = tracee.detach(0);
        }
        NextAction::Nothing
    }

    fn handle_exec(&mut self, tracee: Tracee) -> Result<()> {
        // A thread that executes a program takes over the id of its process.
        if let Ok(former_id) = tracee.event_subject()
            && former_id != tracee
        {
            self.forget(former_id);
        }
        self.observer.on_thread_gone(tracee.0);
        let debuggee = match Debuggee::open(tracee.0, self.binaries) {
            Ok(debuggee) => debuggee,
            Err(cause) if is_alive(tracee) => return Err(target::attach_error(tracee.0, &cause)),
            Err(_) => return Ok(()),
        };
        let Some(thread) = self.threads.by_id.get_mut(&tracee) else { return Ok(()) };
        thread.debuggee = Rc::new(debuggee);
        if self.is_detaching { Ok(()) } else { self.observer.on_new_program(&thread.debuggee) }
    }

    /// Adds the thread or process that `parent` has started.
    fn handle_clone(
        &mut self,
        parent: &StoppedThread,
        parent_debuggee: &Rc<Debuggee<'a>>,
    ) -> Result<()> {
        let Ok(child) = Tracee(parent.id).event_subject() else { return Ok(()) };
        let mut debuggee = Rc::clone(parent_debuggee);
        let mut result = Ok(());
        if !shares_memory_with_child(&parent.registers, parent_debuggee) {
            match Debuggee::open(child.0, self.binaries) {
                Ok(forked) => {
                    forked.breakpoints.inherit(&parent_debuggee.breakpoints);
                    debuggee = Rc::new(forked);
                }
                Err(cause) if !parent_debuggee.breakpoints.is_empty() && is_alive(child) => {
                    result = Err(anyhow!(
                        "cannot reach the breakpoints that process {} has inherited, and it may die of them: {cause}\nhelp: to probe the children of a process that is not dumpable takes CAP_SYS_PTRACE",
                        child.0
                    ));
                }
                Err(_) => {}
            }
        }
        if self.is_detaching {
            debuggee.breakpoints.disable_all();
        }
        self.threads.add(child, TracedThread::stopped(parent.root, debuggee));
        result
    }

    fn restart(&mut self, tracee: Tracee, signal: Option<PendingSignal>) {
        if self.is_detaching {
            // Detaching at any other stop than the one that this asks for could break a system call.
            if tracee.interrupt().is_ok() {
                let _ = stops::restart(tracee, Restart::Continue, signal);
            }
        } else if let Some(thread) = self.threads.by_id.get_mut(&tracee) {
            // A thread that stops as it leaves the kernel need not be interrupted in a system call
            // while another one steps over a breakpoint.
            let shares_memory = Rc::strong_count(&thread.debuggee) > 1;
            let stops_at_syscalls = O::WANTS_SYSCALLS || shares_memory;
            thread.is_in_syscall &= stops_at_syscalls;
            thread.may_run = !thread.is_in_syscall;
            let how = if stops_at_syscalls { Restart::UntilSyscall } else { Restart::Continue };
            let _ = stops::restart(tracee, how, signal);
        }
    }
}

/// Tells whether a signal comes from one of the debugger's breakpoints.
fn is_at_breakpoint(thread: &StoppedThread, signal: PendingSignal) -> bool {
    let address = Position::of(&calls::before_breakpoint(&thread.registers)).instruction;
    signal.is_trap()
        && thread.debuggee.breakpoints.contains(address)
        && Tracee(thread.id).has_trapped()
}

fn shares_memory_with_child(parent: &Registers, debuggee: &Debuggee) -> bool {
    calls::child_shares_memory(parent, |address| debuggee.space.borrow().memory.word(address))
}
