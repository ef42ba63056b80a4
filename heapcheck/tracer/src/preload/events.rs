//! Writes to the rings of events, and wakes the command.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::process::{JUDGE_EVENTS, PROCESS, RECORDER_EVENTS};
use super::{arch, kernel, thread};
use crate::ledger::resources::{FDS, ResourceRecord, THREADS};
use crate::ledger::{
    EventKind, HEADER_BYTES, Header, HoldCause, RING_EVENTS, Reader, Ring, Stamp, TraceFailure,
};

/// The time between two looks at a ring whose reader is behind.
const POLL_NANOSECONDS: i64 = 200_000;

/// The number of looks, two minutes' worth, after which the reader is taken to be gone. The limit
/// is not a time, because the clock runs on while a job is suspended.
const MOST_POLLS: u32 = 600_000;

/// The number of looks, a few seconds' worth, for which the reader's next event may stay
/// unfinished. Finishing one takes a few instructions, so after that the ring is taken for damaged.
const MOST_POLLS_OF_ONE_EVENT: u32 = 10_000;

/// How many events ahead of the one that is written the ring is fetched.
const PREFETCHED: usize = 16;

/// Wakes the command, so that it looks at this ledger.
pub fn wake_command(header: &Header) {
    header.handshake.wakeup_futex.fetch_add(1, Release);
    kernel::futex_wake(&header.handshake.wakeup_futex);
}

/// Writes an event to each ring that is on.
#[inline(never)]
pub fn write(kind: EventKind, address: usize, site: u32, size: u64) {
    for reader in [Reader::Judge, Reader::Recorder] {
        write_to(reader, kind, address, site, size);
    }
}

/// Waits for the command, if it has asked for a hold at this point. `released` is the size of the
/// block that is about to be released, and still in the ledger, or 0 after an allocation.
#[inline(always)]
pub fn hold_if_asked(released: u64) {
    if let Some((_, ring)) = ring(Reader::Judge)
        && ring.hold.from.load(Relaxed) != 0
    {
        hold_if_due(ring, released);
    }
}

#[cold]
#[inline(never)]
fn hold_if_due(ring: &Ring, released: u64) {
    let is_due = ring.written.0.load(Relaxed) >= ring.hold.from.load(Acquire)
        && [0, released].contains(&ring.hold.size.load(Relaxed));
    let skip = || ring.hold.skipped.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    // Within `realloc`, a block is in no ledger.
    if is_due && !arch::is_moving() && skip().is_err() && ring.hold.from.swap(0, AcqRel) != 0 {
        hold(HoldCause::Asked);
    }
}

/// Waits until the command has scanned the process, if it is following events and no other thread
/// is held.
pub fn hold(cause: HoldCause) {
    let Some((header, Ring { hold, .. })) = ring(Reader::Judge) else { return };
    if hold.cause.compare_exchange(0, cause as u32, AcqRel, Acquire).is_ok() {
        wake_command(header);
        for _ in (0..MOST_POLLS).take_while(|_| hold.cause.load(Acquire) != 0) {
            kernel::sleep(POLL_NANOSECONDS);
        }
    }
}

/// Tells the judge that a resource has come or gone, if it is a descriptor or a thread.
pub fn write_resource(event: EventKind, record: &ResourceRecord) {
    let kind = record.kind.load(Relaxed);
    if kind == FDS || kind == THREADS {
        write_to(Reader::Judge, event, 0, record.node.load(Relaxed), kind.into());
    }
}

/// Writes an event for the recorder, if there is one, and waits until the recorder has read it.
pub fn sync_with_recorder(kind: EventKind, address: usize) {
    if let Some(sequence) = write_to(Reader::Recorder, kind, address, 0, 0) {
        await_reader(Reader::Recorder, sequence + 1);
    }
}

/// Returns the flag that turns a reader's ring on.
fn flag(reader: Reader) -> u32 {
    if reader == Reader::Judge { JUDGE_EVENTS } else { RECORDER_EVENTS }
}

/// Returns the header and a reader's ring, if that ring is on.
#[inline(always)]
fn ring(reader: Reader) -> Option<(&'static Header, &'static Ring)> {
    let header = PROCESS.ledger.header()?;
    if PROCESS.flags.load(Relaxed) & flag(reader) == 0 {
        return None;
    }
    let rings = (&raw const *header as usize + HEADER_BYTES) as *const Ring;
    // SAFETY: the rings are mapped straight after the header, and are on only if the file has them.
    Some((header, unsafe { &*rings.add(reader as usize) }))
}

/// Writes an event to one ring, if it is on, and returns the event's number.
#[inline(always)]
fn write_to(reader: Reader, kind: EventKind, address: usize, site: u32, size: u64) -> Option<u64> {
    let (header, ring) = ring(reader)?;
    let time = if reader == Reader::Recorder { thread::now() } else { 0 };
    let sequence = ring.written.0.fetch_add(1, AcqRel);
    if reader == Reader::Judge && sequence.is_multiple_of(RING_EVENTS as u64 / 2) {
        wake_command(header);
    }
    if sequence.wrapping_sub(ring.read.0.load(Acquire)) >= RING_EVENTS as u64 {
        await_reader(reader, sequence.wrapping_sub(RING_EVENTS as u64 - 1))?;
    }
    // The reader has had that line last, and the next event's atomic addition would wait for it.
    arch::prefetch_for_writing(&ring.events[(sequence as usize + PREFETCHED) % RING_EVENTS]);
    let event = &ring.events[sequence as usize % RING_EVENTS];
    event.site.store(site, Relaxed);
    event.address.store(address as u64, Relaxed);
    event.size.store(size, Relaxed);
    event.nanoseconds.store(time, Relaxed);
    event.stamp.store(Stamp::new(sequence, kind, thread::id()).0, Release);
    Some(sequence)
}

/// Waits until a reader has read `count` events. If it wants no more or seems to be gone, or if the
/// ring is damaged, this turns the ring off and returns `None`.
#[cold]
#[inline(never)]
fn await_reader(reader: Reader, count: u64) -> Option<()> {
    let (header, ring) = ring(reader)?;
    let is_wanted = || ring.declined.0.load(Relaxed) == 0;
    let (mut last_read, mut polls_of_event) = (0, 0);
    for _ in (0..MOST_POLLS).take_while(|_| is_wanted()) {
        let read = ring.read.0.load(Acquire);
        if read > ring.written.0.load(Acquire) || polls_of_event > MOST_POLLS_OF_ONE_EVENT {
            PROCESS.flags.fetch_and(!flag(reader), Relaxed);
            // Without its magic number, the command takes a ledger for overwritten.
            header.magic.store(0, Release);
            return None;
        }
        if read >= count {
            return Some(());
        }
        let stamp = Stamp(ring.events[read as usize % RING_EVENTS].stamp.load(Acquire));
        let is_stuck = read == last_read && stamp.kind(read).is_none();
        (last_read, polls_of_event) = (read, if is_stuck { polls_of_event + 1 } else { 0 });
        wake_command(header);
        kernel::sleep(POLL_NANOSECONDS);
    }
    PROCESS.flags.fetch_and(!flag(reader), Relaxed);
    if is_wanted() { PROCESS.ledger.fail(TraceFailure::Unread) } else { None }
}
