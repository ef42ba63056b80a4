//! Keeps each thread's running counts, and the stack of the allocation that broke a limit.

use std::cell::Cell;

pub const MOST_FRAMES: usize = 64;
const MOST_WATCHES: usize = 4;

/// The totals of what a thread has allocated while it was counted.
#[derive(Clone, Copy)]
pub struct Counts {
    pub allocations: u64,
    pub bytes: u64,
    pub live: i64,
    pub peak: i64,
}

/// A stack as instruction addresses, innermost first, followed by zeroes.
pub type Addresses = [usize; MOST_FRAMES];

/// An assertion's request for the stack of one allocation.
pub struct Watch {
    /// The number of the allocation whose stack is wanted.
    pub wanted: Cell<u64>,
    pub stack: Cell<Addresses>,
}

/// One thread's counts and watches.
pub struct Tally {
    pub counts: Cell<Counts>,
    /// The number of nested assertions that are running.
    pub depth: Cell<usize>,
    pub watches: [Watch; MOST_WATCHES],
    /// Whether [`count`] is running. Capturing a stack can allocate, which calls it again.
    is_busy: Cell<bool>,
}

thread_local! {
    // It has no destructor, so an allocator can use it at any moment of a thread's life.
    pub static TALLY: Tally = const {
        Tally {
            counts: Cell::new(Counts { allocations: 0, bytes: 0, live: 0, peak: 0 }),
            depth: Cell::new(0),
            watches: [const { Watch { wanted: Cell::new(0), stack: Cell::new([0; MOST_FRAMES]) } }; MOST_WATCHES],
            is_busy: Cell::new(false),
        }
    };
}

/// Counts a block that this thread has allocated or released.
pub extern "C" fn count(size: usize, is_acquired: bool) {
    let _ = TALLY.try_with(|tally| {
        if tally.is_busy.replace(true) {
            return;
        }
        let mut counts = tally.counts.get();
        if is_acquired {
            counts.allocations += 1;
            counts.bytes = counts.bytes.wrapping_add(size as u64);
            counts.live = counts.live.wrapping_add(size as i64);
            counts.peak = counts.peak.max(counts.live);
            for watch in tally.watches.iter().take(tally.depth.get()) {
                if watch.wanted.get() == counts.allocations {
                    watch.stack.set(capture_stack());
                }
            }
        } else {
            counts.live = counts.live.wrapping_sub(size as i64);
        }
        tally.counts.set(counts);
        tally.is_busy.set(false);
    });
}

#[cold]
fn capture_stack() -> Addresses {
    let mut addresses = [0; MOST_FRAMES];
    let mut cells = addresses.iter_mut();
    backtrace::trace(|frame| {
        let Some(cell) = cells.next() else { return false };
        *cell = frame.ip() as usize;
        true
    });
    addresses
}
