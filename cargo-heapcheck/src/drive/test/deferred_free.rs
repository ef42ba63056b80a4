//! Gives a test's other threads time to free what looks like growth, or to end.
//!
//! Thousands of iterations can fit between two rounds of a thread that cleans up by the clock, or
//! into the life of a thread that waits a few seconds for more work.

use std::time::{Duration, Instant};

use crate::drive::process_tree::TracedProcess;
use crate::drive::tracker::Tracker;
use crate::judge::progress::Outlook;
use crate::model::error::MeasureError;
use crate::model::note::Note;
use crate::model::units::{Iteration, SiteId};
use crate::os::interrupt::{self, TICK};
use crate::os::job_slots::JobSlots;
use crate::os::process::thread_count;

/// How long to wait for anything to be freed: by a pool of threads, and by threads that pile up.
const FOR_POOL: Duration = Duration::from_secs(1);
const FOR_NEW_THREADS: Duration = Duration::from_secs(6);

/// The longest wait, however much is still being freed.
const LONGEST: Duration = Duration::from_secs(60);

/// Threads pile up if there are this many new ones, and one for every so many iterations. A pool that
/// grows a little does not.
const LEAST_PILE: usize = 4;
const ITERATIONS_PER_THREAD: usize = 8;

pub struct DeferredFree {
    /// The number of threads after the first iteration.
    threads_at_first: usize,
    start: Instant,
    /// The earliest iteration for a pause before the verdict. There is none after one in vain.
    next_early_pause: Option<Iteration>,
}

impl DeferredFree {
    pub fn new(threads_at_first: usize) -> Self {
        Self { threads_at_first, start: Instant::now(), next_early_pause: Some(2) }
    }

    /// Whether to pause now: before the verdict on a test with other threads, and as soon as its
    /// threads pile up. Those that end after a while would level off at a number that decides nothing.
    pub fn is_pause_due(&self, outlook: &Outlook, iteration: Iteration, threads: usize) -> bool {
        if !outlook.goes_on() {
            return threads > 1;
        }
        let least_pile = if self.start.elapsed() >= FOR_NEW_THREADS {
            1
        } else {
            LEAST_PILE.max(iteration as usize / ITERATIONS_PER_THREAD)
        };
        threads >= self.threads_at_first + least_pile
            && outlook.could_have_passed()
            && self.next_early_pause.is_some_and(|next| iteration >= next)
    }

    /// Waits for as long as the growing sites shrink or new threads end, and forgets the sites that
    /// are emptied. Returns a note if there were any.
    pub fn pause(
        &mut self,
        process: &mut TracedProcess,
        tracker: &mut Tracker,
        outlook: &Outlook,
        slots: &JobSlots,
    ) -> Result<Option<Note>, MeasureError> {
        let mut growing = growing_sites(tracker, outlook);
        if growing.is_empty() && !outlook.goes_on() {
            return Ok(None);
        }
        slots.release();
        let (at_first, mut threads) = (growing.len(), thread_count(process.pid));
        let has_new_threads = threads > self.threads_at_first;
        let patience = match (has_new_threads, self.next_early_pause) {
            (false, _) => FOR_POOL,
            (true, Some(_)) => FOR_NEW_THREADS,
            // The oldest threads have outlasted a pause already.
            (true, None) => {
                FOR_POOL.max((FOR_NEW_THREADS * 2).saturating_sub(self.start.elapsed()))
            }
        };
        let (start, mut last_freed) = (Instant::now(), Instant::now());
        let mut least = i64::MAX;
        while (!growing.is_empty() || (outlook.goes_on() && threads > 1))
            && last_freed.elapsed() < patience
            && start.elapsed() < LONGEST
        {
            interrupt::check()?;
            std::thread::sleep(TICK * 5);
            threads = thread_count(process.pid);
            let now = tracker.peek(process)?;
            let weight = |site| now.get(&site).copied().unwrap_or(0);
            let held = growing.iter().map(|&(site, _)| weight(site)).sum::<i64>() + threads as i64;
            if held < least {
                (least, last_freed) = (held, Instant::now());
            }
            for (site, _) in growing.extract_if(.., |&mut (site, early)| weight(site) <= early) {
                tracker.forget(site);
            }
        }
        self.next_early_pause = None;
        if has_new_threads && threads <= self.threads_at_first {
            self.next_early_pause = Some(tracker.history().iterations * 4);
            forget_what_threads_held(process, tracker)?;
            // It is chance how much of a thread's work falls into the iteration that starts it.
            tracker.measurement.observed.history.iterations_differ = false;
            return Ok(Some(Note::ThreadsEndLater));
        }
        Ok((growing.len() < at_first).then_some(Note::FreedByOtherThreads))
    }
}

/// Returns a weight that is too low for a leak in each iteration so far. After only a few, such a
/// leak can still be lighter than what the first iteration's threads held for a while.
fn below_any_leak(tracker: &Tracker) -> i64 {
    i64::from(tracker.history().iterations) - 1
}

/// Lists the suspect sites that have gained, each with the weight at which it counts as emptied. That
/// is what it had early in the check.
fn growing_sites(tracker: &Tracker, outlook: &Outlook) -> Vec<(SiteId, i64)> {
    let early = (tracker.history().iterations / 16).clamp(1, 16);
    let most = if outlook.goes_on() { below_any_leak(tracker) } else { i64::MAX };
    let mut growing = Vec::new();
    for (site, history) in outlook.suspect_sites(tracker.observed()) {
        let series = &history.sites[&site];
        if series.last().weight() > series.at(early).weight() {
            growing.push((site, series.at(early).weight().min(most)));
        }
    }
    growing
}

/// Forgets the sites that have changed, and are back at their lowest now that the threads have ended.
/// A thread that lingers only now and then makes their series noisy.
fn forget_what_threads_held(
    process: &mut TracedProcess,
    tracker: &mut Tracker,
) -> Result<(), MeasureError> {
    let (now, observed) = (tracker.peek(process)?, tracker.observed());
    let histories = || observed.resources.values().chain([&observed.history]);
    let lowest = |site| {
        let series = histories().filter_map(|history| history.sites.get(&site));
        series.map(|series| series.floor().at(1).weight()).sum::<i64>().min(below_any_leak(tracker))
    };
    let changed =
        histories().flat_map(|history| &history.sites).filter(|(_, series)| series.has_changed());
    let mut emptied = Vec::from_iter(changed.map(|(&site, _)| site));
    emptied.retain(|&site| now.get(&site).copied().unwrap_or(0) <= lowest(site));
    for site in emptied {
        tracker.forget(site);
    }
    Ok(())
}
