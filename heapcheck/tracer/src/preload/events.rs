//! Writes to the rings of events, and calls for the command's attention.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::process::{EVENTS, PROCESS, RECORDED};
use super::{kernel, thread};
use crate::ledger::{
    EventKind, HEADER_BYTES, Header, RING_EVENTS, Reader, Ring, Stamp, TraceFailure,
};

/// Two minutes in all. Naps are counted, since the clock runs on while a job is suspended.
const NAP_NANOSECONDS: i64 = 200_000;
const MOST_NAPS: u32 = 600_000;

pub fn ring_bell(header: &Header) {
    header.handshake.wakeup_futex.fetch_add(1, Release);
    kernel::wake(&header.handshake.wakeup_futex);
}

/// To each ring that is on.
#[inline(never)]
pub fn write(kind: EventKind, address: usize, site: u32, size: u64) {
    for reader in [Reader::Judge, Reader::Recorder] {
        write_to(reader, kind, address, site, size);
    }
}

/// Waits until the recorder, if there is one, has dealt with it.
pub fn tell_recorder(kind: EventKind, address: usize) {
    if let Some(sequence) = write_to(Reader::Recorder, kind, address, 0, 0) {
        await_reader(Reader::Recorder, sequence + 1);
    }
}

fn flag(reader: Reader) -> u32 {
    if reader == Reader::Judge { EVENTS } else { RECORDED }
}

#[inline(always)]
fn ring(reader: Reader) -> Option<(&'static Header, &'static Ring)> {
    let header = PROCESS.header().filter(|_| PROCESS.extras.load(Relaxed) & flag(reader) != 0)?;
    let rings = (&raw const *header as usize + HEADER_BYTES) as *const Ring;
    // SAFETY: the rings are mapped straight after the header, and are on only if the file has them.
    Some((header, unsafe { &*rings.add(reader as usize) }))
}

#[inline(always)]
fn write_to(reader: Reader, kind: EventKind, address: usize, site: u32, size: u64) -> Option<u64> {
    let (header, ring) = ring(reader)?;
    let time = if reader == Reader::Recorder { thread::now() } else { 0 };
    let sequence = ring.written.0.fetch_add(1, AcqRel);
    if reader == Reader::Judge && sequence.is_multiple_of(RING_EVENTS as u64 / 2) {
        ring_bell(header);
    }
    if sequence.wrapping_sub(ring.read.0.load(Acquire)) >= RING_EVENTS as u64 {
        await_reader(reader, sequence + 1 - RING_EVENTS as u64)?;
    }
    let event = &ring.events[sequence as usize % RING_EVENTS];
    event.site.store(site, Relaxed);
    event.address.store(address as u64, Relaxed);
    event.size.store(size, Relaxed);
    event.nanoseconds.store(time, Relaxed);
    event.stamp.store(Stamp::new(sequence, kind, thread::id()).0, Release);
    Some(sequence)
}

/// Until it has read this many. `None` turns the ring off: it wants no more, or seems to be gone.
#[cold]
#[inline(never)]
fn await_reader(reader: Reader, count: u64) -> Option<()> {
    let (header, ring) = ring(reader)?;
    let is_wanted = || ring.declined.0.load(Relaxed) == 0;
    for _ in (0..MOST_NAPS).take_while(|_| is_wanted()) {
        if ring.read.0.load(Acquire) >= count {
            return Some(());
        }
        ring_bell(header);
        kernel::nap(NAP_NANOSECONDS);
    }
    PROCESS.extras.fetch_and(!flag(reader), Relaxed);
    if is_wanted() { PROCESS.fall_short(TraceFailure::Unread) } else { None }
}
