//! Defines what the debugger tells a probe.

use std::cell::RefCell;
use std::io;

use anyhow::Result;

use crate::observe::binaries::Binaries;
use crate::observe::sites::Call;
use crate::os::arch::Position;
use crate::os::arch::Registers;
use crate::os::probing::breakpoints::Breakpoints;
use crate::probe::address_space::AddressSpace;
use crate::probe::timer::ProbeTimer;

/// A running program. All threads and processes that share its memory share this too.
pub struct Debuggee<'a> {
    pub space: RefCell<AddressSpace<'a>>,
    pub breakpoints: Breakpoints,
}

impl<'a> Debuggee<'a> {
    pub(super) fn open(pid: u32, binaries: &'a Binaries<'a>) -> io::Result<Self> {
        let space = AddressSpace::open(pid, binaries)?;
        let breakpoints = Breakpoints::new(space.memory.open_for_writing()?);
        Ok(Self { space: RefCell::new(space), breakpoints })
    }
}

/// A thread at a system call or a breakpoint.
pub struct StoppedThread<'a, 'b> {
    pub id: u32,
    /// The pid of the named or started process that the thread is in, or descends from.
    pub root: u32,
    pub debuggee: &'b Debuggee<'a>,
    pub registers: Registers,
}

impl StoppedThread<'_, '_> {
    pub fn position(&self) -> Position {
        Position::of(&self.registers)
    }

    /// Unwinds the thread's stack, and returns its calls innermost first.
    pub fn stack(&self) -> Vec<Call> {
        self.debuggee.space.borrow_mut().unwind(self.position(), None)
    }
}

/// A probe that the debugger reports to. An error from any method ends the probe.
pub trait Observer {
    /// Whether threads must stop at each system call.
    const WANTS_SYSCALLS: bool;

    /// The debugger calls this when a program has been attached to or executed.
    fn on_new_program(&mut self, _: &Debuggee) -> Result<()> {
        Ok(())
    }

    /// The debugger calls this between stops and at least once in each tick, after all is attached.
    fn on_tick(&mut self, _: &ProbeTimer) -> Result<()> {
        Ok(())
    }

    fn on_syscall_entry(&mut self, _: &StoppedThread) {}

    fn on_syscall_exit(&mut self, _: &StoppedThread, _: &mut ProbeTimer) {}

    /// The debugger calls this once a thread has stepped over a breakpoint, with the registers from before that.
    fn on_breakpoint(&mut self, _: &StoppedThread, _: &mut ProbeTimer) -> Result<()> {
        Ok(())
    }

    /// The debugger calls this when a thread has ended, or has executed another program.
    fn on_thread_gone(&mut self, thread: u32);
}
