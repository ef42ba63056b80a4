//! Records a watched process from a look at its ledger now and then. It follows no event, so it costs
//! the process nothing, and the size of the file has a bound however long it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::batch::Update;
use super::handle::RecordedCheck;
use super::live_blocks::SizeCount;
use super::recorded::{Ending, Recorded, Recorder};
use super::row_sink::RowSink;
use super::sums::ProcessSums;
use crate::model::error::MeasureError;
use crate::model::units::{Amount, grouped};
use crate::observe::ledger::Ledger;
use crate::observe::resident::Throttle;
use crate::recording::schema::{END_SNAPSHOT, SiteRowId, Time, seconds};

const SECOND: Time = 1_000_000_000;

/// The most processes, and the most sites of all of them together.
pub const MOST_PROCESSES: u32 = 64;
const MOST_SITES: SiteRowId = 16_384;

/// The most snapshots that are taken by the clock and kept.
const MOST_SNAPSHOTS: usize = 48;

/// A snapshot has at most so many rows for each site, on average. Beyond that, the blocks of a site
/// are all given its mean size.
const ROWS_PER_SITE: usize = 4;

pub struct SampledRecorder {
    base: Recorded,
    sums: ProcessSums,
    /// The row of each of the ledger's own sites, unless there was no room for it.
    rows: FxHashMap<u32, Option<SiteRowId>>,
    /// What each of those had allocated at the latest look.
    allocated: FxHashMap<u32, Amount>,
    looked: Time,
    /// The most bytes that any look has found.
    peak: u64,
    looks: Throttle,
    /// The ids and the times of the snapshots that were taken by the clock.
    timed: Vec<(u32, Time)>,
}

impl SampledRecorder {
    pub fn new(check: Arc<RecordedCheck>, pid: u32, ledger: Ledger, sink: &mut RowSink) -> Self {
        let base = Recorded::new(check, pid, ledger, sink);
        Self {
            sums: ProcessSums::new(base.row.started),
            looked: base.row.started,
            peak: 0,
            base,
            rows: FxHashMap::default(),
            allocated: FxHashMap::default(),
            looks: Throttle::default(),
            timed: Vec::new(),
        }
    }

    /// Whether it has lasted long enough to be recorded, and there is room for it.
    fn is_wanted(&mut self, sink: &mut RowSink, is_asked_for: bool) -> bool {
        let has_lasted = is_asked_for || sink.settings.now() >= self.base.row.started + SECOND;
        if !self.base.is_begun() && has_lasted && sink.process_count() < MOST_PROCESSES {
            self.base.begin(sink);
        }
        self.base.is_begun() && self.base.row.fault.is_none()
    }

    fn row_of(
        &mut self,
        number: u32,
        sink: &mut RowSink,
    ) -> Result<Option<SiteRowId>, MeasureError> {
        if let Some(&known) = self.rows.get(&number) {
            return Ok(known);
        }
        let has_room = sink.site_sums.count() < MOST_SITES;
        let row = if has_room { self.base.site(number, sink)? } else { None };
        self.rows.insert(number, row);
        Ok(row)
    }

    /// Brings the sums up to date, and returns the live blocks.
    fn look(&mut self, sink: &mut RowSink) -> Result<Vec<SizeCount>, MeasureError> {
        let mut blocks: FxHashMap<(u32, u64), u64> = FxHashMap::default();
        self.base
            .heap
            .each_block(|block| *blocks.entry((block.ledger_site, block.size)).or_default() += 1)?;
        let mut sizes: BTreeMap<(SiteRowId, u64), u64> = BTreeMap::new();
        let (now, mut live) = (sink.settings.now().max(self.looked + 1), 0);
        for ((number, size), count) in blocks {
            live += size * count;
            if let Some(site) = self.row_of(number, sink)? {
                *sizes.entry((site, size)).or_default() += count;
                sink.site_sums.add_sampled(
                    site,
                    Amount::default(),
                    (size * count) as f64 * seconds(now - self.looked),
                    now,
                );
            }
        }
        let mut allocations = 0;
        for (number, all) in self.base.heap.allocated_by_thread()?.into_sites() {
            let new = all - self.allocated.insert(number, all).unwrap_or_default();
            allocations += new.blocks as u64;
            // The last of the room is kept for sites with live blocks.
            let is_wanted =
                self.rows.contains_key(&number) || sink.site_sums.count() < MOST_SITES / 2;
            if new.blocks > 0
                && is_wanted
                && let Some(site) = self.row_of(number, sink)?
            {
                sink.site_sums.add_sampled(site, new, 0.0, now);
            }
        }
        self.sums.add_sampled(now, live, allocations, live as f64 * seconds(now - self.looked));
        self.looked = now;
        if live > self.peak {
            self.peak = live;
            let mut sites: BTreeMap<SiteRowId, Amount> = BTreeMap::new();
            for (&(site, size), &blocks) in &sizes {
                *sites.entry(site).or_default() +=
                    Amount { bytes: (size * blocks) as i64, blocks: blocks as i64 };
            }
            sink.push(Update::Peak {
                process: self.base.row.id,
                time: now,
                sites: Vec::from_iter(sites),
            });
        }
        Ok(within_bounds(sizes))
    }

    /// Looks, and sends the live blocks as each of some snapshots.
    fn send(&mut self, snapshots: &[(u32, &str)], sink: &mut RowSink) {
        match self.look(sink) {
            Ok(sizes) => {
                for &(id, name) in snapshots {
                    let (name, process, sizes) = (name.to_owned(), self.base.row.id, sizes.clone());
                    sink.push(Update::Snapshot { id, name, process, time: self.looked, sizes });
                }
            }
            Err(error) => self.base.fail(&error),
        }
        let mut row = self.base.row.clone();
        if self.rows.values().any(Option::is_none) {
            row.fault.get_or_insert(format!(
                "only the first {} stacks were recorded",
                grouped(MOST_SITES.into())
            ));
        }
        let changed_intervals = self.sums.take_changed_intervals();
        sink.push(Update::Process { row, changed_intervals, lifespans: Vec::new() });
    }

    fn take_timed_snapshot(&mut self, sink: &mut RowSink) {
        let now = sink.settings.now();
        let latest = self.timed.last().map_or(self.base.row.started, |&(_, time)| time);
        if now < latest + (10 * SECOND).max(now / 128) {
            return;
        }
        let name = humantime::format_duration(Duration::from_secs(now / SECOND)).to_string();
        let id = sink.new_snapshot_id();
        self.send(&[(id, &name.replace(' ', ""))], sink);
        self.timed.push((id, now));
        if self.timed.len() > MOST_SNAPSHOTS {
            let times = Vec::from_iter(self.timed.iter().map(|&(_, time)| time));
            sink.push(Update::DropSnapshot(self.timed.remove(least_missed(&times)).0));
        }
    }
}

impl Recorder for SampledRecorder {
    fn base(&mut self) -> &mut Recorded {
        &mut self.base
    }

    fn read_events(&mut self, _: &mut RowSink) -> usize {
        0
    }

    fn snapshot(&mut self, name: &str, sink: &mut RowSink) -> String {
        if !self.is_wanted(sink, true) {
            return String::new();
        }
        let (id, name) = (sink.new_snapshot_id(), self.base.claim_snapshot_name(name));
        self.send(&[(id, &name), (self.base.end_snapshot_id, END_SNAPSHOT)], sink);
        name
    }

    fn send_changes(&mut self, sink: &mut RowSink) {
        if self.is_wanted(sink, false) {
            let mut looks = std::mem::take(&mut self.looks);
            looks.run(Duration::ZERO, || {
                self.send(&[(self.base.end_snapshot_id, END_SNAPSHOT)], sink);
                self.take_timed_snapshot(sink);
                Some(())
            });
            self.looks = looks;
        }
    }

    fn finish(mut self: Box<Self>, sink: &mut RowSink, _: Ending) {
        if self.base.is_begun() {
            (self.base.row.ended, self.base.row.exit) =
                (Some(sink.settings.now() + SECOND / 1000), self.base.heap.ledger.exit());
            self.send(&[(self.base.end_snapshot_id, END_SNAPSHOT)], sink);
        }
    }
}

/// Returns the blocks by size, or else in two sizes for each site that keep its bytes and its blocks.
fn within_bounds(sizes: BTreeMap<(SiteRowId, u64), u64>) -> Vec<SizeCount> {
    let all = Vec::from_iter(sizes.into_iter().map(|((site, size), blocks)| SizeCount {
        site,
        size,
        blocks,
    }));
    let sites = || all.chunk_by(|row, next| row.site == next.site);
    if all.len() <= sites().count() * ROWS_PER_SITE + 256 {
        return all;
    }
    let mean = |rows: &[SizeCount]| {
        let blocks: u64 = rows.iter().map(|row| row.blocks).sum();
        let bytes: u64 = rows.iter().map(|row| row.size * row.blocks).sum();
        let (site, size, larger) = (rows[0].site, bytes / blocks, bytes % blocks);
        [
            SizeCount { site, size, blocks: blocks - larger },
            SizeCount { site, size: size + 1, blocks: larger },
        ]
    };
    sites().flat_map(mean).filter(|row| row.blocks > 0).collect()
}

/// Returns the index of the time whose neighbours are closest for its age. That is neither end.
fn least_missed(times: &[Time]) -> usize {
    let now = times[times.len() - 1];
    let gap =
        |index: usize| (times[index + 1] - times[index - 1]) as f64 / (now - times[index]) as f64;
    (1..times.len() - 1).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_snapshots_lie_further_apart_than_new_ones() {
        let mut times = Vec::new();
        for time in 1..=10_000 {
            times.push(time);
            if times.len() > MOST_SNAPSHOTS {
                times.remove(least_missed(&times));
            }
        }
        let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(
            times[0] == 1 && gaps[gaps.len() - 1] == 1 && gaps.iter().all(|&gap| gap < 4000),
            "{times:?}"
        );
    }

    #[test]
    fn many_sizes_become_two_with_the_same_sums() {
        let rows = within_bounds((1..=1000).map(|size| ((7, size), 1)).collect());
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| (row.size, row.blocks))),
            [(500, 500), (501, 500)]
        );
    }
}
