//! Tells why a traced thread has stopped, and restarts it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::os::process;
use crate::os::ptrace::Tracee;

/// The signal that marks a stop at a system call, under `PTRACE_O_TRACESYSGOOD`.
const SYSCALL_SIGNAL: i32 = libc::SIGTRAP | 0x80;

/// A change in the state of a traced thread.
#[derive(Clone, Copy)]
pub enum ThreadStatus {
    Stopped(StopKind),
    Ended(ExitStatus),
}

/// The reason why a traced thread has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopKind {
    /// It is entering or leaving a system call.
    Syscall,
    /// It is about to get a signal.
    Signal(PendingSignal),
    /// It was asked to stop with `PTRACE_INTERRUPT`, or it is new.
    Interrupt,
    /// Job control has stopped its process.
    GroupStop,
    /// It has executed a program.
    Exec,
    /// It has started a thread or a process.
    Clone,
}

/// A signal that a thread gets only if it is restarted with it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PendingSignal(i32);

impl PendingSignal {
    /// Tells whether this is `SIGTRAP`, which breakpoints and single steps raise.
    pub fn is_trap(self) -> bool {
        self.0 == libc::SIGTRAP
    }
}

impl ThreadStatus {
    /// Decodes a status from `waitpid`.
    pub fn from_raw(status: i32) -> Self {
        if !libc::WIFSTOPPED(status) {
            return Self::Ended(ExitStatus::from_raw(status));
        }
        let event = status >> 16;
        Self::Stopped(match (event, libc::WSTOPSIG(status)) {
            (0, SYSCALL_SIGNAL) => StopKind::Syscall,
            (0, signal) => StopKind::Signal(PendingSignal(signal)),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => StopKind::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => StopKind::GroupStop,
            (libc::PTRACE_EVENT_EXEC, _) => StopKind::Exec,
            _ => StopKind::Clone,
        })
    }
}

/// A way to restart a stopped thread.
#[derive(Clone, Copy)]
pub enum Restart {
    Continue,
    /// It stops again when it enters or leaves a system call.
    UntilSyscall,
    SingleStep,
    /// It stays in its group stop, but reports when that ends.
    Listen,
}

pub fn restart(tracee: Tracee, how: Restart, signal: Option<PendingSignal>) -> io::Result<()> {
    let request = match how {
        Restart::Continue => libc::PTRACE_CONT,
        Restart::UntilSyscall => libc::PTRACE_SYSCALL,
        Restart::SingleStep => libc::PTRACE_SINGLESTEP,
        Restart::Listen => libc::PTRACE_LISTEN,
    };
    tracee.resume(request, signal.map_or(0, |signal| signal.0))
}

/// Tells whether a `SIGTRAP` is queued for a thread, and has not been reported yet.
pub fn has_queued_trap(tracee: Tracee) -> bool {
    process::has_signal(tracee.0, "SigPnd", libc::SIGTRAP)
}

/// Tells whether the calling thread is already tracing a thread.
pub fn is_traced_by_caller(tracee: Tracee) -> bool {
    let caller = rustix::thread::gettid().as_raw_nonzero().to_string();
    process::status_field(tracee.0, "TracerPid") == Some(caller)
}
