//! Makes a stopped thread of another process call a function, and then go on as before.

#![forbid(unsafe_code)]

use std::io;
use std::os::unix::fs::FileExt;

use super::arch::signal_frame::{self, Call, Interrupted, NUMBERED_SYSCALL_BYTES};
use super::arch::{self, Position, Registers};
use super::memory::Memory;
use super::process;
use super::ptrace::Tracee;

/// The results with which the kernel marks a system call that it is going to make again.
const RESTARTING: [i64; 4] = [-512, -513, -514, -516];

/// The calls in which a thread waits for its work. No allocator blocks in one of them.
const WAITING: [i64; 25] = [
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_epoll_wait,
    libc::SYS_futex,
    libc::SYS_io_uring_enter,
    libc::SYS_msgrcv,
    libc::SYS_pause,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmmsg,
    libc::SYS_recvmsg,
    libc::SYS_rt_sigsuspend,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_select,
    libc::SYS_semop,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_clock_nanosleep,
    libc::SYS_nanosleep,
];

/// What a stopped thread is doing. The one that is disturbed least by a call comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// It waits in the system call with this number.
    Waiting(i64),
    Running,
    /// It sleeps in such a call, and may sleep all over again.
    Sleeping(i64),
}

/// Tells what a thread is doing, unless it is in another system call, or waits for a lock.
pub fn activity(registers: &Registers, memory: &Memory) -> Option<Activity> {
    let mut number = arch::syscall_number(registers);
    if number < 0 {
        return Some(Activity::Running);
    }
    // Locks, also the allocator's, wait with another operation than conditions and channels do.
    let operation = signal_frame::second_syscall_argument(registers) as i32;
    let awaits_condition = operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET;
    if number == libc::SYS_restart_syscall {
        let mut code = [0; NUMBERED_SYSCALL_BYTES];
        memory.read(Position::of(registers).instruction - code.len() as u64, &mut code).ok()?;
        number = signal_frame::number_in(code).or(awaits_condition.then_some(libc::SYS_futex))?;
    }
    let is_waiting = RESTARTING.contains(&arch::syscall_result(registers))
        && WAITING.contains(&number)
        && (number != libc::SYS_futex || awaits_condition);
    let is_sleep = [libc::SYS_clock_nanosleep, libc::SYS_nanosleep].contains(&number);
    is_waiting.then_some(if is_sleep {
        Activity::Sleeping(number)
    } else {
        Activity::Waiting(number)
    })
}

/// Has a thread make a call once it goes on. Only the last step changes anything that it uses.
pub fn inject(thread: Tracee, activity: Activity, call: &Call, memory: &Memory) -> io::Result<()> {
    let mut registers = thread.registers()?;
    if let Activity::Waiting(number) | Activity::Sleeping(number) = activity {
        registers = signal_frame::repeating_syscall(&registers, number);
    }
    let interrupted = Interrupted {
        registers,
        extended: thread.extended_state()?,
        blocked_signals: thread.blocked_signals()?,
    };
    let (registers, frames) =
        call.frames(&interrupted).ok_or_else(|| io::Error::other("its registers make no sense"))?;
    memory.open_for_writing()?.write_all_at(&frames, Position::of(&registers).stack_pointer)?;
    thread.set_registers(&registers)
}

/// A setting of a process under which a call would kill it, or may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    ShadowStack,
    Seccomp,
}

/// A filter that the command runs under too allows what the tracer does, since the command does so.
pub fn hazard(pid: u32) -> Option<Hazard> {
    let field = |pid: u32, name: &str| process::status_field(pid, name).unwrap_or_default();
    let filters = |pid: u32| (field(pid, "Seccomp"), field(pid, "Seccomp_filters"));
    let has_own_filter = |thread: u32| {
        let (mode, _) = filters(thread);
        !["", "0"].contains(&&*mode) && filters(thread) != filters(std::process::id())
    };
    if field(pid, "x86_Thread_features").contains("shstk") {
        Some(Hazard::ShadowStack)
    } else {
        process::threads(pid).any(has_own_filter).then_some(Hazard::Seccomp)
    }
}
