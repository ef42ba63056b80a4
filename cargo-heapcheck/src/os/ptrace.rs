//! Stops the threads of another process, and lets them go on as if nothing had happened.
//!
//! If the command dies meanwhile, the kernel lets them go.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io;
use std::mem::zeroed;
use std::time::{Duration, Instant};

use super::arch::{self, Registers};
use super::interrupt::TICK;
use super::process;

/// How long a thread may take to stop. One in an uninterruptible sleep stops only when that ends.
pub const LONGEST_STOPPING: Duration = Duration::from_secs(10);

/// The system calls that fail with `EINTR` after any stop, and that may be made again.
const INTERRUPTED_BY_A_STOP: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
];

/// Names the setting that has most likely refused access to a process.
pub fn what_forbids() -> String {
    match yama_scope() {
        scope @ 2.. => format!("`kernel.yama.ptrace_scope` is {scope}, and must be 1 or less"),
        _ => "it is not dumpable, is another user's or is being debugged, or a seccomp filter forbids `ptrace`".to_owned(),
    }
}

/// Explains why attaching to a process that the command may not have started has failed, and what
/// to do about it.
pub fn what_forbids_attaching(pid: u32) -> String {
    let field = |pid, name| process::status_field(pid, name).unwrap_or_default();
    let tracer = field(pid, "TracerPid");
    if tracer.is_empty() {
        return "it has ended".to_owned();
    }
    if tracer != "0" {
        return format!("process {tracer} is tracing it; end that debugger or probe");
    }
    let own_pid = std::process::id();
    let scope = yama_scope();
    let is_root = rustix::process::geteuid().is_root();
    if !is_root && field(pid, "Uid") != field(own_pid, "Uid") {
        "it is another user's; run this as that user, or with CAP_SYS_PTRACE".to_owned()
    } else if scope == 1 && !is_root {
        "`kernel.yama.ptrace_scope` is 1; set it to 0, or let heapcheck start the program with `-- CMD`".to_owned()
    } else if scope > 1 {
        what_forbids()
    } else if field(own_pid, "Seccomp") == "2" {
        "a seccomp filter may forbid `ptrace`; give a container `--cap-add SYS_PTRACE`".to_owned()
    } else {
        "it is not dumpable (PR_SET_DUMPABLE), or a security module forbids it; that takes CAP_SYS_PTRACE".to_owned()
    }
}

/// Whether a process has been stopped, as by Ctrl-Z.
pub fn is_stopped_by_signal(pid: u32) -> bool {
    process::status_field(pid, "State").is_some_and(|state| state.starts_with('T'))
}

fn yama_scope() -> u8 {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    scope.trim().parse().unwrap_or(0)
}

/// A thread that this thread of the command traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub u32);

impl Tracee {
    /// Makes a `ptrace` request that takes no address.
    ///
    /// # Safety
    /// If the request takes `data` as a pointer, it must be valid for what the request does with
    /// it.
    unsafe fn request(self, request: u32, data: usize) -> io::Result<()> {
        // SAFETY: the caller answers for `data`.
        unsafe { self.request_at(request, 0, data) }
    }

    /// Makes one that takes a number in place of the address.
    ///
    /// # Safety
    /// As for [`Self::request`].
    unsafe fn request_at(self, request: u32, number: usize, data: usize) -> io::Result<()> {
        // SAFETY: the caller answers for `data`.
        match unsafe { libc::ptrace(request, self.0 as libc::pid_t, number, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Attaches to the thread, and leaves it running.
    fn seize(self, options: i32) -> io::Result<()> {
        // SAFETY: `PTRACE_SEIZE` takes its data as options, not as a pointer.
        unsafe { self.request(libc::PTRACE_SEIZE, options as usize) }
    }

    /// Attaches to the thread and to all that it starts, and leaves it running.
    pub fn follow(self) -> io::Result<()> {
        self.seize(
            libc::PTRACE_O_TRACESYSGOOD
                | libc::PTRACE_O_TRACECLONE
                | libc::PTRACE_O_TRACEFORK
                | libc::PTRACE_O_TRACEVFORK
                | libc::PTRACE_O_TRACEEXEC,
        )
    }

    /// Asks the thread to stop.
    pub fn interrupt(self) -> io::Result<()> {
        arch::before_interrupting(self.0);
        // SAFETY: `PTRACE_INTERRUPT` ignores its data.
        unsafe { self.request(libc::PTRACE_INTERRUPT, 0) }
    }

    /// Restarts the thread with a request such as `PTRACE_CONT`, and delivers `signal` unless it is
    /// 0.
    pub fn resume(self, how: u32, signal: i32) -> io::Result<()> {
        // SAFETY: the data is below 256, so a request that took it as a pointer would only fail.
        unsafe { self.request(how, signal as u8 as usize) }
    }

    /// Returns the thread that this one has just started or, after an `exec`, its former id.
    pub fn event_subject(self) -> io::Result<Self> {
        let mut thread = 0u64;
        // SAFETY: `PTRACE_GETEVENTMSG` writes one word, and `thread` is one.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, &raw mut thread as usize) }?;
        Ok(Self(thread as u32))
    }

    /// Whether the signal that stopped the thread comes from the processor, and not from `kill`.
    pub fn has_trapped(self) -> bool {
        let mut signal = empty_siginfo();
        // SAFETY: `PTRACE_GETSIGINFO` writes one `siginfo_t`, and `signal` is one.
        let result = unsafe { self.request(libc::PTRACE_GETSIGINFO, &raw mut signal as usize) };
        result.is_ok() && signal.si_code > 0
    }

    /// Lets the stopped thread run untraced, and delivers `signal` unless it is 0.
    pub fn detach(self, signal: i32) -> io::Result<()> {
        // SAFETY: `PTRACE_DETACH` takes its data as a signal, not as a pointer.
        unsafe { self.request(libc::PTRACE_DETACH, signal as usize) }
    }

    pub fn registers(self) -> io::Result<Registers> {
        arch::registers(self.0)
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        arch::set_registers(self.0, registers)
    }

    pub fn blocked_signals(self) -> io::Result<u64> {
        let mut signals = 0u64;
        // SAFETY: `PTRACE_GETSIGMASK` writes as many bytes as the address says.
        unsafe { self.request_at(libc::PTRACE_GETSIGMASK, 8, &raw mut signals as usize) }?;
        Ok(signals)
    }

    /// Has the thread repeat a system call that only our stop has interrupted.
    pub fn hide_stop(self, registers: &Registers) -> io::Result<()> {
        arch::repeat_interrupted(self.0, registers, INTERRUPTED_BY_A_STOP)
    }

    /// Returns the status of the thread's stop, if it has stopped. An end is left for its parent to
    /// collect.
    fn stop_status(self) -> Option<i32> {
        let options = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
        let mut child = empty_siginfo();
        // SAFETY: `waitid` writes one `siginfo_t`, and `child` is one.
        unsafe { libc::waitid(libc::P_PID, self.0, &mut child, options) };
        if child.si_code != libc::CLD_TRAPPED {
            return None;
        }
        // SAFETY: with that code, `waitid` has filled in the fields for a child.
        Some(unsafe { child.si_status() })
    }

    /// Collects the end of a traced thread, which its parent does not see before that.
    fn pass_on_end(self) {
        if !process::children(std::process::id()).contains(&self.0) {
            // SAFETY: `waitpid` accepts a null pointer for the status.
            unsafe { libc::waitpid(self.0 as i32, std::ptr::null_mut(), libc::__WALL) };
        }
    }
}

fn empty_siginfo() -> libc::siginfo_t {
    // SAFETY: a `siginfo_t` holds only integers and raw pointers, so zeroes are valid.
    unsafe { zeroed() }
}

/// Threads of one process that stay stopped until this is dropped.
pub struct Stopped {
    pid: u32,
    pub threads: Vec<(Tracee, Registers)>,
    /// Every thread that was attached to, including those that have ended instead of stopping.
    seized: Vec<Seized>,
}

struct Seized {
    thread: Tracee,
    /// The signal that the thread was about to get when it stopped, or 0.
    signal: i32,
}

impl Stopped {
    /// Stops every thread but `spared`, also those that are started meanwhile.
    pub fn all(pid: u32, spared: Option<u32>) -> io::Result<Self> {
        let mut stopped = Self { pid, threads: Vec::new(), seized: Vec::new() };
        let mut known = BTreeSet::from_iter(spared);
        loop {
            let new = Vec::from_iter(process::threads(pid).filter(|&thread| known.insert(thread)));
            if new.is_empty() {
                return Ok(stopped);
            }
            stopped.add(&new)?;
        }
    }

    /// Stops one thread, unless it has ended.
    pub fn one(pid: u32, thread: u32) -> io::Result<Self> {
        let mut stopped = Self { pid, threads: Vec::new(), seized: Vec::new() };
        stopped.add(&[thread])?;
        Ok(stopped)
    }

    /// Whether a thread was about to get a signal when it stopped.
    pub fn has_signal_for(&self, thread: Tracee) -> bool {
        self.seized.iter().any(|seized| seized.thread == thread && seized.signal != 0)
    }

    fn add(&mut self, threads: &[u32]) -> io::Result<()> {
        let first = self.seized.len();
        let mut result = Ok(());
        for &id in threads {
            let thread = Tracee(id);
            match thread.seize(0).and_then(|()| thread.interrupt()) {
                Ok(()) => self.seized.push(Seized { thread, signal: 0 }),
                Err(error) if process::thread_is_alive(self.pid, id) => result = Err(error),
                Err(_) => {}
            }
        }
        // Only a thread that has stopped can be detached, so each is awaited even after an error.
        for index in first..self.seized.len() {
            result = result.and(self.await_stop(index));
        }
        result
    }

    fn await_stop(&mut self, index: usize) -> io::Result<()> {
        let start = Instant::now();
        let thread = self.seized[index].thread;
        let status = loop {
            match thread.stop_status() {
                Some(status) => break status,
                None if !process::thread_is_alive(self.pid, thread.0) => return Ok(()),
                None if start.elapsed() > LONGEST_STOPPING => {
                    return Err(io::Error::other("one of its threads does not stop"));
                }
                None => std::thread::sleep(start.elapsed() / 4),
            }
        };
        let is_our_stop = status >> 8 == libc::PTRACE_EVENT_STOP;
        if !is_our_stop {
            self.seized[index].signal = status;
        }
        let registers = thread.registers()?;
        self.threads.push((thread, registers));
        if is_our_stop { thread.hide_stop(&registers) } else { Ok(()) }
    }

    /// Waits up to a hundred ticks for a thread that was killed to end, and returns whether it has.
    fn await_end(&self, thread: Tracee) -> bool {
        for _ in 0..100 {
            std::thread::sleep(TICK);
            if !process::thread_is_alive(self.pid, thread.0) {
                return true;
            }
        }
        false
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // The kernel reports the main thread's end only after all others'.
        self.seized.sort_by_key(|seized| seized.thread.0 == self.pid);
        for &Seized { thread, signal } in &self.seized {
            if thread.detach(signal).is_ok() || !self.await_end(thread) {
                continue;
            }
            if thread.0 != self.pid || process::Identity::of(self.pid).is_none() {
                thread.pass_on_end();
            }
        }
    }
}
