//! Takes events from a ledger's ring.

#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heapcheck_tracer::ledger::{Event, EventKind};

use super::ledger::Ledger;
use crate::quantity::SiteId;

/// The ledger's site and the change in bytes, for each event up to the first that is unfinished.
/// A process that has ended will finish none, so those are passed over.
pub fn take(ledger: &Ledger, has_ended: bool) -> Vec<(SiteId, i64)> {
    let (header, ring) = (ledger.header(), ledger.ring());
    let mut next = header.events_read.load(Relaxed);
    let waiting = header.events_written.load(Acquire).wrapping_sub(next).min(ring.len() as u64);
    let mut changes = Vec::with_capacity(waiting as usize);
    for _ in 0..waiting {
        let event = &ring[next as usize % ring.len()];
        let stamp = event.stamp.load(Acquire);
        let (site, size) = (SiteId(event.site.load(Relaxed)), event.size.load(Relaxed) as i64);
        if stamp == Event::stamp(next, EventKind::Acquired) {
            changes.push((site, size));
        } else if stamp == Event::stamp(next, EventKind::Released) {
            changes.push((site, size.wrapping_neg()));
        } else if !has_ended {
            break;
        }
        next = next.wrapping_add(1);
    }
    header.events_read.store(next, Release);
    changes
}
