//! Scans a process that waits at its exit.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use heapcheck_tracer::ledger::ExitState;
use rustix::thread::futex;

use super::gauge::Gauge;
use crate::model::error::MeasureError;
use crate::observe::heap::Heap;
use crate::observe::ledger::Ledger;

pub fn is_waiting(ledger: &Ledger) -> bool {
    ledger.header().exit_state.load(Acquire) == ExitState::Waiting as u32
}

/// Scans it, unless it has given up waiting, and lets it go.
pub fn see_off(pid: u32, heap: &mut Heap, gauge: &mut Gauge) -> Result<(), MeasureError> {
    let leaving = &heap.ledger.header().exit_state;
    let is_held = leaving
        .compare_exchange(ExitState::Waiting as u32, ExitState::Held as u32, AcqRel, Acquire)
        .is_ok();
    let scanned = if is_held { gauge.scan(pid, heap) } else { Ok(()) };
    dismiss(&heap.ledger);
    scanned
}

/// It will not wait at its exit, or no longer.
fn dismiss(ledger: &Ledger) {
    let leaving = &ledger.header().exit_state;
    leaving.store(ExitState::Resumed as u32, Release);
    let _ = futex::wake(leaving, futex::Flags::empty(), 1);
}

/// Sleeps until the process calls for attention, if its bell is still at `heard`.
pub fn listen(ledger: &Ledger, heard: u32, limit: Duration) {
    let limit = futex::Timespec::try_from(limit).ok();
    let _ = futex::wait(
        &ledger.header().handshake.wakeup_futex,
        futex::Flags::empty(),
        heard,
        limit.as_ref(),
    );
}
