//! Makes a stopped thread of another process call a function, and then go on as before.

#![forbid(unsafe_code)]

use std::io;
use std::os::unix::fs::FileExt;

use super::arch::{Call, Position, Registers, signal_frame};
use super::memory::Memory;
use super::process;
use super::ptrace::Tracee;

/// The calls in which a thread waits for its work. No allocator blocks in one of them.
const WAITING: &[i64] = &[
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_futex,
    libc::SYS_io_uring_enter,
    libc::SYS_msgrcv,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_pause,
    #[cfg(target_arch = "x86_64")]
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
    #[cfg(target_arch = "x86_64")]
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
    let Some(call) = signal_frame::system_call(registers, memory) else {
        return Some(Activity::Running);
    };
    // Locks, also the allocator's, wait with another operation than conditions and channels do.
    let operation = call.second_argument as i32;
    let awaits_condition = operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET;
    let mut number = call.number;
    if number == libc::SYS_restart_syscall {
        let constant = signal_frame::constant_number(registers, memory);
        number = constant.or(awaits_condition.then_some(libc::SYS_futex))?;
    }
    let is_waiting = call.is_repeated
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
    let extended = signal_frame::extended_state(thread.0)?;
    let (registers, frames) = call
        .frames(&registers, &extended, thread.blocked_signals()?)
        .ok_or_else(|| io::Error::other("its registers do not fit a signal's frame"))?;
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
