//! Lets a test's other threads finish what the iteration left them, before it is measured.

use std::time::{Duration, Instant};

use crate::os::process::{has_busy_thread, thread_count};

const LONGEST: Duration = Duration::from_millis(40);
const SHORTEST: Duration = Duration::from_micros(300);

/// A slow test may wait for this part of its iteration, in which many threads can end.
const SHARE_OF_ITERATION: u32 = 20;

/// New threads that can run get so many times the patience. On a busy machine they may only lack a
/// processor to end on.
const FOR_RUNNABLE: u32 = 10;

/// With more threads than this, asking each of them takes longer than waiting would.
const MOST_ASKED: usize = 32;

pub struct Settler {
    pid: u32,
    /// The threads that were left after the previous iteration.
    pub threads: usize,
    /// The longest wait. Each timeout halves it, so a test that keeps its threads is not slowed.
    patience: Duration,
}

impl Settler {
    pub fn new(pid: u32) -> Self {
        Self { pid, threads: 1, patience: LONGEST }
    }

    /// `iteration` is the time that the iteration has taken.
    pub fn settle(&mut self, iteration: Duration) {
        let (start, limit) = (Instant::now(), self.patience.max(iteration / SHARE_OF_ITERATION));
        loop {
            let threads = thread_count(self.pid);
            let is_settled = threads <= 1
                || (threads <= self.threads
                    && (threads > MOST_ASKED || !has_busy_thread(self.pid)));
            let waited = start.elapsed();
            let may_be_ending = || {
                self.threads < threads.min(MOST_ASKED)
                    && waited < self.patience * FOR_RUNNABLE
                    && has_busy_thread(self.pid)
            };
            if is_settled || (waited >= limit && !may_be_ending()) {
                self.patience =
                    if is_settled { self.patience } else { (self.patience / 2).max(SHORTEST) };
                self.threads = threads.max(1);
                return;
            }
            std::thread::sleep(waited / 4);
        }
    }
}
