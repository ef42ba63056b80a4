//! What each kind of stop means, and how its thread goes on.

use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::{Follower, Observer, Stop};
use crate::os::arch::Registers;
use crate::os::process;
use crate::os::ptrace::Tracee;
use crate::probe::pace::Pace;
use crate::probe::target;

const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

impl Follower<'_> {
    /// A request fails only if its thread has been killed, and then its end follows.
    pub(super) fn stopped<O: Observer>(
        &mut self,
        tracee: Tracee,
        status: i32,
        pace: &mut Pace,
        observer: &mut O,
    ) -> Result<()> {
        let (Some(thread), Ok(registers)) = (self.threads.get_mut(&tracee), tracee.registers())
        else {
            return Ok(());
        };
        let (image, is_watching) = (Rc::clone(&thread.image), !self.is_leaving);
        let mut stop = Stop { thread: tracee.0, root: thread.root, image: &image, registers };
        let (mut signal, mut result) = (0, Ok(()));
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, AT_SYSTEM_CALL) => {
                thread.is_in_kernel = !thread.is_in_kernel;
                if !thread.is_in_kernel
                    && std::mem::take(&mut thread.was_interrupted)
                    && registers.rax as i64 == -i64::from(libc::EINTR)
                {
                    // A call can be started again only from the kind of stop that this brings.
                    let _ = tracee.interrupt();
                }
                match thread.is_in_kernel {
                    true if is_watching => observer.enters_kernel(&stop),
                    false if is_watching => observer.leaves_kernel(&stop, pace),
                    _ => {}
                }
            }
            (0, libc::SIGTRAP)
                if image.breakpoints.has(registers.rip.wrapping_sub(1)) && tracee.has_trapped() =>
            {
                stop.registers.rip -= 1;
                let _ = tracee.set_registers(&stop.registers);
                if is_watching {
                    if !self.step_over(tracee, &image, stop.registers.rip) {
                        return Ok(());
                    }
                    result = observer.hits(&stop, pace);
                }
            }
            (0, other) => {
                // A signal that is ignored interrupts a call only in a thread that is traced.
                let _ = tracee.hide_stop(&registers);
                signal = other;
            }
            (libc::PTRACE_EVENT_STOP, cause) => {
                let _ = tracee.hide_stop(&registers);
                if cause != libc::SIGTRAP && is_watching {
                    let _ = tracee.resume(libc::PTRACE_LISTEN, 0);
                    return Ok(());
                } else if !is_watching && !image.breakpoints.is_empty() && has_trap_pending(tracee)
                {
                    // It has hit a breakpoint, which would kill it once we have gone.
                    let _ = tracee.resume(libc::PTRACE_CONT, 0);
                    return Ok(());
                } else if !is_watching {
                    self.threads.remove(&tracee);
                    let _ = tracee.detach(0);
                    return Ok(());
                }
            }
            (libc::PTRACE_EVENT_EXEC, _) => {
                thread.is_in_kernel = true;
                result = self.executed(tracee, observer);
            }
            _ => {
                thread.is_in_kernel = true;
                result = self.forked(&stop);
            }
        }
        drop(image);
        self.go_on(tracee, signal, O::WANTS_SYSTEM_CALLS);
        result
    }

    fn go_on(&mut self, tracee: Tracee, signal: i32, wants_system_calls: bool) {
        if self.is_leaving {
            // Detaching at any other stop than this one could break a system call.
            let _ = tracee.interrupt().and_then(|()| tracee.resume(libc::PTRACE_CONT, signal));
        } else if let Some(thread) = self.threads.get_mut(&tracee) {
            // A thread that will stop as it leaves the kernel need not be held for another's sake.
            let stops_at_calls = wants_system_calls || Rc::strong_count(&thread.image) > 1;
            thread.is_in_kernel &= stops_at_calls;
            thread.is_loose = !thread.is_in_kernel;
            let _ = tracee.resume(
                if stops_at_calls { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT },
                signal,
            );
        }
    }

    /// A thread that executes a program takes the id of its process.
    fn executed(&mut self, tracee: Tracee, observer: &mut impl Observer) -> Result<()> {
        if let Some(former) = tracee.event_subject().ok().filter(|&it| it != tracee) {
            self.threads.remove(&former);
            observer.forgets(former.0);
        }
        observer.forgets(tracee.0);
        match (self.image(tracee.0), self.threads.get_mut(&tracee)) {
            (Ok(image), Some(thread)) => {
                thread.image = image;
                if self.is_leaving { Ok(()) } else { observer.begins(&thread.image) }
            }
            (Err(cause), _) if process::thread_is_alive(tracee.0, tracee.0) => {
                Err(target::refusal(tracee.0, &cause))
            }
            _ => Ok(()),
        }
    }

    fn forked(&mut self, parent: &Stop) -> Result<()> {
        let Ok(child) = Tracee(parent.thread).event_subject() else { return Ok(()) };
        let Registers { orig_rax, rdi, .. } = parent.registers;
        let flags = match orig_rax as i64 {
            libc::SYS_clone => rdi,
            libc::SYS_clone3 => parent.image.space.borrow().memory.word(rdi).unwrap_or(0),
            libc::SYS_vfork => libc::CLONE_VM as u64,
            _ => 0,
        };
        let mut image = Rc::clone(&self.threads[&Tracee(parent.thread)].image);
        let mut result = Ok(());
        match (flags & libc::CLONE_VM as u64 == 0).then(|| self.image(child.0)) {
            Some(Ok(own)) => {
                own.breakpoints.inherit(&image.breakpoints);
                image = own;
            }
            Some(Err(cause))
                if !image.breakpoints.is_empty() && process::thread_is_alive(child.0, child.0) =>
            {
                result = Err(anyhow!(
                    "cannot reach the breakpoints that process {} has inherited, and it may die of them: {cause}\nhelp: to probe the children of a process that is not dumpable takes CAP_SYS_PTRACE",
                    child.0
                ));
            }
            _ => {}
        }
        if self.is_leaving {
            image.breakpoints.lift_all();
        }
        self.adopt(child, parent.root, image, false);
        result
    }
}

fn has_trap_pending(tracee: Tracee) -> bool {
    process::has_signal(tracee.0, "SigPnd", libc::SIGTRAP)
}
