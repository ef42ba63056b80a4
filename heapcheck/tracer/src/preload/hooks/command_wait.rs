//! Makes a thread wait for the command, where a scan of the heap can see what it holds.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::ledger::{ExitState, Header, Occasion};
use crate::preload::arch::{self, SavedRegisters};
use crate::preload::process::{self, PROCESS};
use crate::preload::{events, kernel};

/// The number of waits, of about a second each, for the command to begin its scan. The command may
/// be gone, and an exit must not hang because of that.
const MOST_WAITS_BEFORE_SCAN: u32 = 20;

/// The number of waits for the command to finish its scan.
const MOST_WAITS: u32 = 600;

/// Publishes this thread's registers in the ledger while `wait` runs. `live_from` is the lowest
/// address of the stack to scan, if that is not the address of `saved`.
pub fn with_registers_published<T>(
    header: &Header,
    saved: &SavedRegisters,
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

/// Waits until the command has looked at this process, if that has been asked for at its exit.
pub fn await_look(occasion: Occasion) {
    if let Some(header) = PROCESS.ledger.header()
        && process::options().wait_at_exit
        && !PROCESS.is_borrowed()
        && await_scan(header, occasion)
    {
        header.exit_state.store(ExitState::NotYet as u32, Release);
    }
}

/// Waits until the command has scanned the heap. Returns false if another thread is doing so.
pub fn await_scan(header: &Header, occasion: Occasion) -> bool {
    let exit_state = &header.exit_state;
    let change = |from: ExitState, to: ExitState| {
        exit_state.compare_exchange(from as u32, to as u32, AcqRel, Acquire).is_ok()
    };
    if !change(ExitState::NotYet, ExitState::Held) {
        return false;
    }
    header.occasion.store(occasion as u32, Relaxed);
    exit_state.store(ExitState::Waiting as u32, Release);
    events::wake_command(header);
    for waits in 0..MOST_WAITS {
        let state = exit_state.load(Acquire);
        if state == ExitState::Resumed as u32
            || (waits >= MOST_WAITS_BEFORE_SCAN && change(ExitState::Waiting, ExitState::Resumed))
        {
            break;
        }
        kernel::futex_wait(exit_state, state);
    }
    true
}
