//! Takes events from a ledger's ring.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heapcheck_tracer::ledger::{EventKind, HoldCause, RING_EVENTS, Reader, Stamp};

use super::ledger::Ledger;

/// A copy of one event in a ring.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub kind: EventKind,
    pub thread: u32,
    /// The ledger's own number for the site.
    pub site: u32,
    pub address: u64,
    pub size: u64,
    pub nanoseconds: u64,
}

/// Appends the waiting events to `events`, up to the first that is unfinished, and returns the
/// position to pass to [`release`]. A process that has ended will finish no event, so its
/// unfinished ones are skipped.
pub fn peek(ledger: &Ledger, reader: Reader, has_ended: bool, events: &mut Vec<Event>) -> u64 {
    let Some(ring) = ledger.ring(reader) else { return 0 };
    let mut next = ring.read.0.load(Relaxed);
    let waiting = ring.written.0.load(Acquire).wrapping_sub(next).min(RING_EVENTS as u64);
    for _ in 0..waiting {
        let event = &ring.events[next as usize % RING_EVENTS];
        let stamp = Stamp(event.stamp.load(Acquire));
        match stamp.kind(next) {
            Some(kind) => events.push(Event {
                kind,
                thread: stamp.thread(),
                site: event.site.load(Relaxed),
                address: event.address.load(Relaxed),
                size: event.size.load(Relaxed) % (1 << 48),
                nanoseconds: event.nanoseconds.load(Relaxed),
            }),
            None if has_ended => {}
            None => break,
        }
        next = next.wrapping_add(1);
    }
    next
}

/// Lets the process overwrite the events before position `next`.
pub fn release(ledger: &Ledger, reader: Reader, next: u64) {
    if let Some(ring) = ledger.ring(reader) {
        ring.read.0.store(next, Release);
    }
}

/// Removes the waiting events from the ring, and returns them.
pub fn take(ledger: &Ledger, reader: Reader, has_ended: bool) -> Vec<Event> {
    let mut events = Vec::new();
    let next = peek(ledger, reader, has_ended, &mut events);
    release(ledger, reader, next);
    events
}

/// Where a thread is to be held within the next iteration.
#[derive(Clone, Copy)]
pub enum HoldPoint {
    /// After so many events.
    After(u64),
    /// Before a block of this size is released, after so many others of the same size.
    ReleaseOf { size: u64, earlier: u64 },
}

/// Asks a process that is between iterations to hold a thread in the next, or withdraws that.
pub fn ask_for_hold(ledger: &Ledger, point: Option<HoldPoint>) {
    let Some(ring) = ledger.ring(Reader::Judge) else { return };
    let written = ring.written.0.load(Acquire);
    let (from, size, skipped) = match point {
        Some(HoldPoint::After(events)) => (written.wrapping_add(events.max(1)), 0, 0),
        Some(HoldPoint::ReleaseOf { size, earlier }) => (1, size, earlier),
        None => (0, 0, 0),
    };
    ring.hold.size.store(size, Relaxed);
    ring.hold.skipped.store(skipped, Relaxed);
    ring.hold.from.store(from, Release);
}

/// Returns why a thread is held, if one is.
pub fn hold_cause(ledger: &Ledger) -> Option<HoldCause> {
    let cause = ledger.ring(Reader::Judge)?.hold.cause.load(Acquire);
    let causes = [HoldCause::Asked, HoldCause::Shutdown, HoldCause::Signal];
    causes.into_iter().find(|&known| known as u32 == cause)
}

/// Lets a thread that is held go on.
pub fn end_hold(ledger: &Ledger) {
    if let Some(ring) = ledger.ring(Reader::Judge) {
        ring.hold.cause.store(0, Release);
    }
}
