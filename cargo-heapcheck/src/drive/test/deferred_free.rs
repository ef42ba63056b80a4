//! Gives a test's other threads time to free what looks like growth, or to end.
//!
//! Thousands of iterations can fit between two rounds of a thread that cleans up by the clock, or
//! into the life of a thread that waits a few seconds for more work.

use std::time::{Duration, Instant};

use crate::drive::process_tree::TracedProcess;
use crate::drive::tracker::Tracker;
use crate::judge::progress::Outlook;
use crate::model::error::MeasureError;
use crate::os::interrupt::{self, TICK};

/// How long to wait for anything to be freed: by a pool of threads, and by threads that pile up.
const FOR_POOL: Duration = Duration::from_secs(1);
pub const FOR_NEW_THREADS: Duration = Duration::from_secs(6);

/// The longest wait, however much is still being freed.
const LONGEST: Duration = Duration::from_secs(60);

/// Waits for as long as the growing sites shrink, forgets those that are emptied, and tells whether
/// there were any.
pub fn wait(
    process: &mut TracedProcess,
    tracker: &mut Tracker,
    outlook: &Outlook,
    has_new_threads: bool,
) -> Result<bool, MeasureError> {
    let patience = if has_new_threads { FOR_NEW_THREADS } else { FOR_POOL };
    let early = (tracker.history().iterations / 16).clamp(1, 16);
    let (mut growing, mut least) = (Vec::new(), 0);
    for (site, history) in outlook.suspect_sites(tracker.observed()) {
        let series = &history.sites[&site];
        if series.last().weight() > series.at(early).weight() {
            growing.push((site, series.at(early).weight()));
            least += series.last().weight();
        }
    }
    let at_first = growing.len();
    let (start, mut last_freed) = (Instant::now(), Instant::now());
    while !growing.is_empty() && last_freed.elapsed() < patience && start.elapsed() < LONGEST {
        interrupt::check()?;
        std::thread::sleep(TICK * 5);
        let now = tracker.peek(process)?;
        let weight = |site| now.get(&site).copied().unwrap_or(0);
        let held = growing.iter().map(|&(site, _)| weight(site)).sum();
        if held < least {
            (least, last_freed) = (held, Instant::now());
        }
        for (site, _) in
            growing.extract_if(.., |&mut (site, held_early)| weight(site) <= held_early)
        {
            tracker.forget(site);
        }
    }
    Ok(growing.len() < at_first)
}
