//! Gives a test's other threads time to free what looks like a leak.
//!
//! Thousands of iterations can fit between two rounds of a thread that cleans up by the clock.

use std::time::{Duration, Instant};

use crate::drive::process_tree::TracedProcess;
use crate::drive::tracker::Tracker;
use crate::judge::progress::Outlook;
use crate::model::error::MeasureError;
use crate::os::interrupt::{self, TICK};

/// How long to wait for a pool of threads, and for threads that pile up.
const FOR_POOL: Duration = Duration::from_secs(1);
const FOR_NEW_THREADS: Duration = Duration::from_secs(5);

/// Waits for such a round, forgets the leaking sites that it empties, and tells whether there were any.
pub fn wait(
    process: &mut TracedProcess,
    tracker: &mut Tracker,
    outlook: &Outlook,
    has_new_threads: bool,
) -> Result<bool, MeasureError> {
    let (start, limit) = (Instant::now(), if has_new_threads { FOR_NEW_THREADS } else { FOR_POOL });
    let early = (tracker.history().iterations / 16).clamp(1, 16);
    let mut leaking = Vec::new();
    for (site, history) in outlook.leaking_sites(tracker.observed()) {
        leaking.push((site, history.sites[&site].at(early).weight()));
    }
    let at_first = leaking.len();
    while !leaking.is_empty() && start.elapsed() < limit {
        interrupt::check()?;
        std::thread::sleep(TICK * 5);
        let now = tracker.peek(process)?;
        for (site, _) in
            leaking.extract_if(.., |(site, held_early)| now.get(site).unwrap_or(&0) <= held_early)
        {
            tracker.forget(site);
        }
    }
    Ok(leaking.len() < at_first)
}
