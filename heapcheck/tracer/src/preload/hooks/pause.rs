//! Has a thread wait for the command, where a scan of the heap can see what it holds.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::ledger::{ExitState, Header};
use crate::preload::arch::{self, Saved};
use crate::preload::{events, kernel};

/// The command may be gone, and an exit must not hang for that. These are about seconds.
const MOST_WAITS_UNHEARD: u32 = 20;
const MOST_WAITS: u32 = 600;

/// Says where this thread stands while `wait` runs.
pub fn standing<T>(
    header: &Header,
    saved: &Saved,
    live_from: Option<usize>,
    wait: impl FnOnce() -> T,
) -> T {
    let (pause, caller) = (&header.pause, saved.caller());
    pause.thread_pointer.store(arch::thread_pointer() as u64, Relaxed);
    pause.instruction.store(caller.return_address() as u64, Relaxed);
    pause.stack_pointer.store(caller.stack_pointer() as u64, Relaxed);
    pause.frame_pointer.store(caller.frame_pointer as u64, Relaxed);
    pause.live_from.store(live_from.unwrap_or(&raw const *saved as usize) as u64, Relaxed);
    pause.thread.store(kernel::thread_id(), Release);
    let result = wait();
    pause.thread.store(0, Release);
    result
}

/// Waits until the command has scanned the heap of this process, which is about to end.
pub fn await_dismissal(header: &Header) {
    let leaving = &header.exit_state;
    let change = |from: ExitState, to: ExitState| {
        leaving.compare_exchange(from as u32, to as u32, AcqRel, Acquire).is_ok()
    };
    if !change(ExitState::NotYet, ExitState::Waiting) {
        return;
    }
    events::ring_bell(header);
    for waits in 0..MOST_WAITS {
        let state = leaving.load(Acquire);
        if state == ExitState::Resumed as u32
            || (waits >= MOST_WAITS_UNHEARD && change(ExitState::Waiting, ExitState::Resumed))
        {
            return;
        }
        kernel::wait(leaving, state);
    }
}
