//! Stops threads: to step over a breakpoint, and to let them all go.

use std::rc::Rc;
use std::time::Instant;

use super::{Follower, Image, Observer};
use crate::os::process;
use crate::os::ptrace::{LONGEST_STOPPING, Tracee};
use crate::probe::pace::Pace;
use crate::probe::target::Target;

impl<'a> Follower<'a> {
    /// Afterwards no thread runs this image's code, until the pending statuses are dealt with.
    pub(super) fn hold(&mut self, image: &Rc<Image<'a>>) {
        let mut loose = Vec::new();
        for (&tracee, thread) in &mut self.threads {
            if thread.is_loose && Rc::ptr_eq(&thread.image, image) && tracee.interrupt().is_ok() {
                thread.was_interrupted = true;
                loose.push(tracee);
            }
        }
        let start = Instant::now();
        while !loose.is_empty() && start.elapsed() < LONGEST_STOPPING {
            let has_come = self.collect();
            loose.retain(|it| self.threads[it].is_loose && (has_come || is_alive(*it)));
        }
    }

    /// Runs the instruction under a breakpoint. If a signal comes first, that is left pending, and
    /// the thread will hit the breakpoint again.
    pub(super) fn step_over(
        &mut self,
        tracee: Tracee,
        image: &Rc<Image<'a>>,
        address: u64,
    ) -> bool {
        self.hold(image);
        image.breakpoints.lift(address);
        let mut is_in_group_stop = false;
        let has_stepped = loop {
            if tracee.resume(libc::PTRACE_SINGLESTEP, 0).is_err() {
                break false;
            }
            let own = loop {
                match self.pending.iter().rposition(|&(other, _)| other == tracee) {
                    None if self.collect() || is_alive(tracee) => {}
                    own => break own,
                }
            };
            let Some((index, status)) = own.map(|index| (index, self.pending[index].1)) else {
                break false;
            };
            let signal = libc::WIFSTOPPED(status).then(|| libc::WSTOPSIG(status));
            match (status >> 16, signal) {
                (0, Some(libc::SIGTRAP)) if tracee.has_trapped() => {
                    self.pending.remove(index);
                    break true;
                }
                (libc::PTRACE_EVENT_STOP, _) => {
                    self.pending.remove(index);
                    is_in_group_stop |= signal != Some(libc::SIGTRAP);
                }
                _ => break false,
            }
        };
        image.breakpoints.replant(address);
        if is_in_group_stop {
            // It then stops again, and joins the others.
            let _ = tracee.interrupt();
        }
        has_stepped
    }

    /// A thread that does not stop in time is let go by the kernel, when the calling thread ends.
    pub(super) fn leave(
        &mut self,
        target: &mut Target,
        pace: &mut Pace,
        observer: &mut impl Observer,
    ) {
        self.is_leaving = true;
        for (tracee, thread) in &self.threads {
            thread.image.breakpoints.lift_all();
            let _ = tracee.interrupt();
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST_STOPPING
            && (!self.pending.is_empty() || self.threads.keys().any(|&it| is_alive(it)))
        {
            // One thread's trouble must not keep the others.
            let _ = self.step(target, pace, observer);
        }
    }
}

fn is_alive(Tracee(thread): Tracee) -> bool {
    process::thread_is_alive(thread, thread)
}
