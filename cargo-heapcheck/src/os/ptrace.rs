//! Stops the threads of another process, and lets them go on as if nothing had happened.
//!
//! If the command dies meanwhile, the kernel lets them go.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::io;
use std::mem::zeroed;
use std::time::{Duration, Instant};

use super::process;

pub type Registers = libc::user_regs_struct;

/// A thread in an uninterruptible sleep stops only when that ends.
pub const LONGEST_STOPPING: Duration = Duration::from_secs(10);

/// The kernel's own code for "start the call again, unless a signal handler runs".
const RESTART: i64 = -514;

/// These fail with `EINTR` after any stop, and may be made again.
const INTERRUPTED_BY_A_STOP: [i64; 21] = [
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

/// The setting that has most likely refused a look into a process.
pub fn what_forbids() -> String {
    match yama_scope() {
        scope @ 2.. => format!("`kernel.yama.ptrace_scope` is {scope}, and must be 1 or less"),
        _ => "it is not dumpable, is another user's or is being debugged, or a seccomp filter forbids `ptrace`".to_owned(),
    }
}

/// The same for a process that the command may not have started, with the way out.
pub fn what_forbids_attaching(pid: u32) -> String {
    let field = |pid, name| process::status_field(pid, name).unwrap_or_default();
    let (own, scope) = (std::process::id(), yama_scope());
    let is_root = rustix::process::geteuid().is_root();
    match field(pid, "TracerPid").as_str() {
        "" => "it has ended".to_owned(),
        tracer if tracer != "0" => format!("process {tracer} is tracing it; end that debugger or probe"),
        _ if !is_root && field(pid, "Uid") != field(own, "Uid") => "it is another user's; run this as that user, or with CAP_SYS_PTRACE".to_owned(),
        _ if scope == 1 && !is_root => "`kernel.yama.ptrace_scope` is 1; set it to 0, or let the probe start the program with `-- CMD`".to_owned(),
        _ if scope > 1 => what_forbids(),
        _ if field(own, "Seccomp") == "2" => "a seccomp filter may forbid `ptrace`; give a container `--cap-add SYS_PTRACE`".to_owned(),
        _ => "it is not dumpable (PR_SET_DUMPABLE), or a security module forbids it; that takes CAP_SYS_PTRACE".to_owned(),
    }
}

fn yama_scope() -> u8 {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    scope.trim().parse().unwrap_or(0)
}

/// A thread that this thread of the command traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tracee(pub u32);

impl Tracee {
    /// # Safety
    /// If the request takes `data` as a pointer, it must be valid for that.
    unsafe fn request(self, request: u32, data: usize) -> io::Result<()> {
        // SAFETY: passed on to the caller. No request here takes an address.
        match unsafe { libc::ptrace(request, self.0 as libc::pid_t, 0usize, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Attaches, and asks it to stop.
    fn seize(self) -> io::Result<()> {
        // SAFETY: the request takes no pointer.
        unsafe { self.request(libc::PTRACE_SEIZE, 0) }.and_then(|()| self.interrupt())
    }

    /// Attaches to it and to all that it starts, and leaves it running.
    pub fn follow(self) -> io::Result<()> {
        let options = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC;
        // SAFETY: the request takes no pointer.
        unsafe { self.request(libc::PTRACE_SEIZE, options as usize) }
    }

    pub fn interrupt(self) -> io::Result<()> {
        // SAFETY: the request takes no pointer.
        unsafe { self.request(libc::PTRACE_INTERRUPT, 0) }
    }

    /// `how` is one of the requests that restart a thread.
    pub fn resume(self, how: u32, signal: i32) -> io::Result<()> {
        // SAFETY: no signal's number is a valid pointer.
        unsafe { self.request(how, signal as u8 as usize) }
    }

    /// The thread that it has started or, after an `exec`, that it was.
    pub fn event_subject(self) -> io::Result<Self> {
        let mut thread = 0u64;
        // SAFETY: the request fills one word.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, &raw mut thread as usize) }
            .map(|()| Self(thread as u32))
    }

    /// Whether its signal comes from the processor, and not from `kill`.
    pub fn has_trapped(self) -> bool {
        // SAFETY: zeroes are valid for the structure, which the request fills.
        unsafe {
            let mut signal: libc::siginfo_t = zeroed();
            self.request(libc::PTRACE_GETSIGINFO, &raw mut signal as usize).is_ok()
                && signal.si_code > 0
        }
    }

    pub fn detach(self, signal: i32) -> io::Result<()> {
        // SAFETY: the request takes no pointer.
        unsafe { self.request(libc::PTRACE_DETACH, signal as usize) }
    }

    pub fn registers(self) -> io::Result<Registers> {
        // SAFETY: zeroes are valid for the structure, which the request fills.
        unsafe {
            let mut registers: Registers = zeroed();
            self.request(libc::PTRACE_GETREGS, &raw mut registers as usize).map(|()| registers)
        }
    }

    pub fn set_registers(self, registers: &Registers) -> io::Result<()> {
        // SAFETY: the request reads that structure.
        unsafe { self.request(libc::PTRACE_SETREGS, &raw const *registers as usize) }
    }

    /// The words in the vector registers, through which code copies pointers.
    pub fn vector_words(self) -> io::Result<Vec<u64>> {
        // SAFETY: zeroes are valid for the structure, which the request fills.
        let state = unsafe {
            let mut state: libc::user_fpregs_struct = zeroed();
            self.request(libc::PTRACE_GETFPREGS, &raw mut state as usize).map(|()| state)?
        };
        let halves = state.xmm_space.as_chunks().0.iter();
        Ok(halves.map(|&[low, high]| u64::from(low) | u64::from(high) << 32).collect())
    }

    /// Has it make a system call again that only our stop has interrupted.
    pub fn hide_stop(self, registers: &Registers) -> io::Result<()> {
        if registers.rax as i64 == -i64::from(libc::EINTR)
            && INTERRUPTED_BY_A_STOP.contains(&(registers.orig_rax as i64))
        {
            self.set_registers(&Registers { rax: RESTART as u64, ..*registers })?;
        }
        Ok(())
    }

    /// The status of its stop, if it has stopped. An end is left for its parent to collect.
    fn stop_status(self) -> Option<i32> {
        let options = libc::WSTOPPED | libc::WNOHANG | libc::__WALL;
        // SAFETY: zeroes are valid for the structure, which the call fills.
        unsafe {
            let mut child: libc::siginfo_t = zeroed();
            libc::waitid(libc::P_PID, self.0, &mut child, options);
            (child.si_code == libc::CLD_TRAPPED).then(|| child.si_status())
        }
    }

    /// Passes on the end of a traced thread, which its parent does not see before that.
    fn pass_on_end(self) {
        if !process::children(std::process::id()).contains(&self.0) {
            // SAFETY: the status may be null.
            unsafe { libc::waitpid(self.0 as i32, std::ptr::null_mut(), libc::__WALL) };
        }
    }
}

/// Threads that stand still until this is dropped.
pub struct Stopped {
    pid: u32,
    pub threads: Vec<(Tracee, Registers)>,
    /// Every thread that was seized, and the signal that it was about to get.
    seized: Vec<(Tracee, i32)>,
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
            stopped.add(new)?;
        }
    }

    /// Stops one thread, unless it has ended.
    pub fn one(pid: u32, thread: u32) -> io::Result<Self> {
        let mut stopped = Self { pid, threads: Vec::new(), seized: Vec::new() };
        stopped.add([thread]).map(|()| stopped)
    }

    fn add(&mut self, threads: impl IntoIterator<Item = u32>) -> io::Result<()> {
        let (first, mut refusal) = (self.seized.len(), Ok(()));
        for thread in threads {
            match Tracee(thread).seize() {
                Ok(()) => self.seized.push((Tracee(thread), 0)),
                Err(error) if process::thread_is_alive(self.pid, thread) => refusal = Err(error),
                Err(_) => {}
            }
        }
        // Only a thread that has stopped can be let go.
        for index in first..self.seized.len() {
            refusal = refusal.and(self.await_stop(index));
        }
        refusal
    }

    fn await_stop(&mut self, index: usize) -> io::Result<()> {
        let (start, (thread, signal)) = (Instant::now(), &mut self.seized[index]);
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
        let is_ours = status >> 8 == libc::PTRACE_EVENT_STOP;
        *signal = if is_ours { 0 } else { status };
        let registers = thread.registers()?;
        self.threads.push((*thread, registers));
        if is_ours { thread.hide_stop(&registers) } else { Ok(()) }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // The main thread's end is told after all others'.
        self.seized.sort_by_key(|(thread, _)| thread.0 == self.pid);
        for &(thread, signal) in &self.seized {
            let is_last = || thread.0 != self.pid || process::Identity::of(self.pid).is_none();
            if thread.detach(signal).is_err()
                && process::awaits_end(self.pid, thread.0)
                && is_last()
            {
                thread.pass_on_end();
            }
        }
    }
}
