//! Scans a process that waits at its exit, and sleeps until a process needs attention.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use heapcheck_tracer::ledger::{ExitState, Header, Occasion};
use rustix::thread::futex;

use super::process_tree::TracedProcess;
use super::tracker::Tracker;
use crate::model::error::MeasureError;
use crate::observe::scan::Depth;

pub fn is_waiting(process: &TracedProcess) -> bool {
    process.heap.ledger.header().exit_state.load(Acquire) == ExitState::Waiting as u32
}

/// Scans a process, unless it has given up waiting, and lets it exit.
pub fn scan_at_exit(
    process: &mut TracedProcess,
    tracker: &mut Tracker,
    depth: Depth,
) -> Result<(), MeasureError> {
    hold(process, |process| tracker.scan([process], depth))
}

/// Does `work` on a process, unless it has given up waiting, and lets it exit.
pub fn hold(
    process: &mut TracedProcess,
    work: impl FnOnce(&mut TracedProcess) -> Result<(), MeasureError>,
) -> Result<(), MeasureError> {
    let result = if take_hold(process) { work(process) } else { Ok(()) };
    resume_exit(process.heap.ledger.header());
    result
}

/// Keeps a process waiting until [`resume_exit`], unless it has given up.
pub fn take_hold(process: &TracedProcess) -> bool {
    let state = &process.heap.ledger.header().exit_state;
    state
        .compare_exchange(ExitState::Waiting as u32, ExitState::Held as u32, AcqRel, Acquire)
        .is_ok()
}

pub fn is_held(process: &TracedProcess) -> bool {
    process.heap.ledger.header().exit_state.load(Acquire) == ExitState::Held as u32
}

/// Tells why a process is waiting.
pub fn occasion(process: &TracedProcess) -> Occasion {
    let number = process.heap.ledger.header().occasion.load(Acquire);
    let others = [Occasion::Shutdown, Occasion::WindDown];
    others.into_iter().find(|&occasion| occasion as u32 == number).unwrap_or(Occasion::Exit)
}

/// Lets a process that waits for a scan exit.
pub fn resume_exit(header: &Header) {
    header.exit_state.store(ExitState::Resumed as u32, Release);
    let _ = futex::wake(&header.exit_state, futex::Flags::empty(), 1);
}

/// Returns how often a process has called for attention.
pub fn wakeups(process: &TracedProcess) -> u32 {
    process.heap.ledger.header().handshake.wakeup_futex.load(Acquire)
}

/// Sleeps for up to `limit`, until the process has called more often than `seen`.
pub fn await_wakeup(process: &TracedProcess, seen: u32, limit: Duration) {
    let futex = &process.heap.ledger.header().handshake.wakeup_futex;
    let limit = futex::Timespec::try_from(limit).ok();
    let _ = futex::wait(futex, futex::Flags::empty(), seen, limit.as_ref());
}
