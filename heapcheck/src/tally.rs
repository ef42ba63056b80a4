//! Each thread's running counts, and the stack of the allocation that broke a limit.

use std::cell::Cell;

const MOST_FRAMES: usize = 64;
const MOST_WATCHES: usize = 4;

#[derive(Clone, Copy)]
pub struct Counts {
    pub allocations: u64,
    pub bytes: u64,
    pub live: i64,
    pub peak: i64,
}

/// Instruction addresses, innermost first, and then zeroes.
pub type Addresses = [usize; MOST_FRAMES];

pub struct Watch {
    /// The allocation whose stack is wanted, by its number.
    pub wanted: Cell<u64>,
    pub stack: Cell<Addresses>,
}

pub struct Tally {
    pub counts: Cell<Counts>,
    /// How many assertions are open, each within the one before.
    pub depth: Cell<usize>,
    pub watches: [Watch; MOST_WATCHES],
    /// Taking a stack can allocate.
    is_busy: Cell<bool>,
}

thread_local! {
    // It has no destructor, so an allocator can use it at any moment of a thread's life.
    pub static TALLY: Tally = const {
        Tally {
            counts: Cell::new(Counts { allocations: 0, bytes: 0, live: 0, peak: 0 }),
            depth: Cell::new(0),
            watches: [const { Watch { wanted: Cell::new(0), stack: Cell::new([0; _]) } }; _],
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
            let open = tally.watches.iter().take(tally.depth.get());
            open.filter(|watch| watch.wanted.get() == counts.allocations)
                .for_each(|watch| watch.stack.set(addresses()));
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
