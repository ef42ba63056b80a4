//! Limits how many threads work at once. A thread that only waits can release its slot meanwhile.

#![forbid(unsafe_code)]

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use super::parallel::lock;

/// A fixed number of slots, of which each thread holds one at most.
pub struct JobSlots {
    count: usize,
    taken: Mutex<HashSet<ThreadId>>,
    freed: Condvar,
}

impl JobSlots {
    pub fn new(count: usize) -> Self {
        Self { count, taken: Mutex::default(), freed: Condvar::new() }
    }

    /// Waits for a slot, and holds it until `work` ends or calls [`JobSlots::release`].
    pub fn with_slot<T>(&self, work: impl FnOnce() -> T) -> T {
        struct SlotGuard<'a>(&'a JobSlots);

        impl Drop for SlotGuard<'_> {
            fn drop(&mut self) {
                self.0.release();
            }
        }

        self.acquire();
        let _guard = SlotGuard(self);
        work()
    }

    /// Waits for a slot, unless this thread holds one.
    pub fn acquire(&self) {
        let thread = thread::current().id();
        let must_wait =
            |taken: &mut HashSet<_>| taken.len() >= self.count && !taken.contains(&thread);
        let taken = self.freed.wait_while(lock(&self.taken), must_wait);
        taken.unwrap_or_else(PoisonError::into_inner).insert(thread);
    }

    /// Whether this thread holds a slot.
    pub fn is_held(&self) -> bool {
        lock(&self.taken).contains(&thread::current().id())
    }

    /// Releases this thread's slot, if it holds one.
    pub fn release(&self) {
        lock(&self.taken).remove(&thread::current().id());
        self.freed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_released_slot_goes_to_a_waiting_thread() {
        let (slots, (send, receive)) = (JobSlots::new(1), mpsc::channel());
        thread::scope(|scope| {
            slots.with_slot(|| {
                scope.spawn(|| slots.with_slot(|| send.send("second").unwrap()));
                send.send("first").unwrap();
                slots.release();
                assert_eq!(Vec::from_iter(receive.iter().take(2)), ["first", "second"]);
            });
        });
    }
}
