//! Each thread's running counts, and the stack of the allocation that broke a limit.

use std::cell::Cell;

const MOST_FRAMES: usize = 64;

#[derive(Clone, Copy)]
pub struct Counts {
    pub allocations: u64,
    pub bytes: u64,
    pub live: i64,
    pub peak: i64,
}

/// Instruction addresses, innermost first, and then zeroes.
pub type Addresses = [usize; MOST_FRAMES];

pub struct Tally {
    pub counts: Cell<Counts>,
    /// The allocation whose stack is wanted, by its number.
    pub wanted: Cell<u64>,
    pub stack: Cell<Addresses>,
    /// Taking a stack can allocate.
    is_busy: Cell<bool>,
}

thread_local! {
    // It has no destructor, so an allocator can use it at any moment of a thread's life.
    pub static TALLY: Tally = const {
        Tally {
            counts: Cell::new(Counts { allocations: 0, bytes: 0, live: 0, peak: 0 }),
            wanted: Cell::new(u64::MAX),
            stack: Cell::new([0; MOST_FRAMES]),
            is_busy: Cell::new(false),
        }
    };
}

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
            if counts.allocations == tally.wanted.get() {
                tally.stack.set(addresses());
            }
        } else {
            counts.live = counts.live.wrapping_sub(size as i64);
        }
        tally.counts.set(counts);
        tally.is_busy.set(false);
    });
}

#[cold]
fn addresses() -> Addresses {
    let mut addresses = [0; MOST_FRAMES];
    let mut cells = addresses.iter_mut();
    backtrace::trace(|frame| cells.next().map(|cell| *cell = frame.ip() as usize).is_some());
    addresses
}
