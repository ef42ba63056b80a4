//! Writes to the ring of events, and calls for the command's attention.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::kernel;
use super::process::{EVENTS, PROCESS};
use crate::ledger::{Event, EventKind, HEADER_BYTES, Header, RING_EVENTS, Shortfall};

/// Two minutes in all. Naps are counted, since the clock runs on while a job is suspended.
const NAP_NANOSECONDS: i64 = 200_000;
const MOST_NAPS: u32 = 600_000;

pub fn ring_bell(header: &Header) {
    header.handshake.bell.fetch_add(1, Release);
    kernel::wake(&header.handshake.bell);
}

#[cold]
#[inline(never)]
pub fn write(kind: EventKind, address: usize, site: u32, size: u64) {
    let Some(header) = PROCESS.header() else { return };
    let sequence = header.events_written.fetch_add(1, AcqRel);
    if sequence.is_multiple_of(RING_EVENTS as u64 / 2) {
        ring_bell(header);
    }
    if await_room(header, sequence).is_none() {
        PROCESS.extras.fetch_and(!EVENTS, Relaxed);
        return;
    }
    let ring = (&raw const *header as usize + HEADER_BYTES) as *const Event;
    // SAFETY: the ring is mapped straight after the header.
    let event = unsafe { &*ring.add(sequence as usize % RING_EVENTS) };
    event.site.store(site, Relaxed);
    event.address.store(address as u64, Relaxed);
    event.size.store(size, Relaxed);
    event.nanoseconds.store(now(), Relaxed);
    event.stamp.store(Event::stamp(sequence, kind), Release);
}

/// `None` if the event is not wanted, or the command seems to be gone.
fn await_room(header: &Header, sequence: u64) -> Option<()> {
    for _ in 0..MOST_NAPS {
        if header.events_declined.load(Relaxed) != 0 {
            return None;
        }
        if sequence.wrapping_sub(header.events_read.load(Acquire)) < RING_EVENTS as u64 {
            return Some(());
        }
        ring_bell(header);
        kernel::nap(NAP_NANOSECONDS);
    }
    PROCESS.fall_short(Shortfall::Unread)
}

fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists and the pointer is valid, so the call cannot fail and set `errno`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
