//! Follows the events of one iteration, to find the sites that climb and the containers that grow
//! large.

use rustc_hash::FxHashMap;

use crate::model::course::{Activity, Change, ChangeKind, Climb, Course, LARGE_BLOCK, LargeBlock};
use crate::model::units::{Amount, SiteId};

/// Two points of a climb are at least its length so far, divided by this, apart.
const RESOLUTION: u64 = 64;

/// A shorter climb is of no interest, and most are.
const FEWEST_STEPS: u64 = 4;

/// A site that allocates less often is not taken to be in a loop.
const FEWEST_PASSES: u64 = 16;

/// So many of a thread's first allocations do not advance the clock. They are its start, which
/// comes whenever the scheduler gets to it, and may be after all of the test's work.
const THREAD_START: u64 = 16;

#[derive(Default)]
pub struct CourseRecorder {
    events: u64,
    allocations: u64,
    allocations_by_thread: FxHashMap<u32, u64>,
    sites: FxHashMap<SiteId, Level>,
    /// The site that first allocated each block which another has reallocated. A container is one
    /// climb, whichever line finds it full.
    origins: FxHashMap<u64, SiteId>,
    /// That site and the old size, for the block that each thread is reallocating.
    moving: FxHashMap<u32, (SiteId, u64)>,
    /// The large blocks that are live, by their addresses, and each site's largest released one.
    large: FxHashMap<u64, LargeBlock>,
    released: FxHashMap<SiteId, LargeBlock>,
    /// The number of large blocks of each size that have been released.
    releases: FxHashMap<u64, u64>,
}

#[derive(Default)]
struct Level {
    activity: Activity,
    /// Whether it has allocated after a thread's start.
    has_worked: bool,
    resource: Option<u8>,
    live: Amount,
    current: Climb,
    highest: Option<Climb>,
}

impl CourseRecorder {
    pub fn add(&mut self, change: &Change) {
        self.events += 1;
        if change.kind == ChangeKind::Acquired {
            return self.acquire(change);
        }
        let origin = self.origins.remove(&change.address).unwrap_or(change.site);
        let level = self.sites.entry(origin).or_default();
        // A block from before this iteration was never counted.
        level.live = (level.live - Amount::block(change.size)).max(Amount::default());
        let large =
            if change.size >= LARGE_BLOCK { self.large.remove(&change.address) } else { None };
        if change.kind == ChangeKind::Moving {
            self.moving.insert(change.thread, (origin, change.size));
        } else if let Some(mut block) = large {
            let releases = self.releases.entry(block.size).or_default();
            block.released_after = Some(*releases);
            *releases += 1;
            let largest = self.released.entry(block.site).or_insert(block);
            if block.size > largest.size {
                *largest = block;
            }
        }
    }

    fn acquire(&mut self, change: &Change) {
        let by_thread = self.allocations_by_thread.entry(change.thread).or_default();
        *by_thread += 1;
        let is_work = *by_thread > THREAD_START;
        if is_work {
            self.allocations += 1;
        }
        let moved = self.moving.remove(&change.thread);
        let (origin, old_size) = moved.unwrap_or((change.site, 0));
        if origin != change.site {
            self.origins.insert(change.address, origin);
        }
        let level = self.sites.entry(origin).or_default();
        level.activity.add(self.allocations, change.size);
        level.has_worked |= is_work;
        level.resource = change.resource;
        let before = level.live.bytes + old_size as i64;
        // A hash table gets its new block before it gives up the old one.
        let has_grown = (1..change.size as i64).contains(&before);
        if change.size >= LARGE_BLOCK {
            let block = LargeBlock {
                site: change.site,
                size: change.size,
                has_grown,
                released_after: None,
            };
            self.large.insert(change.address, block);
        }
        if before * 2 < level.current.top.bytes {
            level.end_climb();
        }
        level.live += Amount::block(change.size);
        if level.live.bytes > level.current.top.bytes {
            level.step(change.site, self.allocations, self.events - 1);
        }
    }

    pub fn finish(self) -> Course {
        let working = self.sites.values().filter(|level| level.has_worked);
        let loops = working
            .map(|level| level.activity.clone())
            .filter(|activity| activity.allocations >= FEWEST_PASSES && !activity.is_growing)
            .collect();
        let mut climbs = Vec::new();
        for mut level in self.sites.into_values() {
            level.current.outlives_test = level.live.bytes * 2 >= level.current.top.bytes;
            level.end_climb();
            climbs.extend(level.highest.map(|climb| Climb { resource: level.resource, ..climb }));
        }
        climbs.sort_by_key(|climb| (-climb.top.bytes, climb.began()));
        let live = self.large.into_values();
        let mut large_blocks = Vec::from_iter(live.chain(self.released.into_values()));
        large_blocks.sort_by_key(|block| (u64::MAX - block.size, block.site));
        Course { allocations: self.allocations, climbs, large_blocks, loops }
    }
}

impl Level {
    fn step(&mut self, site: SiteId, clock: u64, events: u64) {
        let climb = &mut self.current;
        let is_doubling = self.live.bytes * 3 >= climb.top.bytes * 4;
        climb.doublings = if is_doubling { climb.doublings + 1 } else { 0 };
        climb.events = if climb.steps == 0 { events..events } else { climb.events.start..events };
        climb.top = self.live;
        climb.steps += 1;
        if climb.steps >= FEWEST_STEPS {
            climb.sites.insert(site);
        }
        // The latest point stays only if it is far enough from the one before.
        let spacing = (clock - climb.began()) / RESOLUTION;
        if let [.., before, latest] = climb.points[..]
            && latest.0 - before.0 <= spacing
        {
            climb.points.pop();
        }
        climb.points.push((clock, self.live.bytes));
    }

    fn end_climb(&mut self) {
        let climb = &mut self.current;
        if climb.steps >= FEWEST_STEPS
            && self.highest.as_ref().is_none_or(|highest| highest.top < climb.top)
        {
            self.highest = Some(climb.clone());
        }
        // The points keep their capacity, since most climbs end at their first step.
        climb.points.clear();
        *climb = Climb { points: std::mem::take(&mut climb.points), ..Climb::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::course::ChangeKind::{Acquired, Moving, Released};

    fn change(kind: ChangeKind, site: u32, size: u64) -> Change {
        Change { kind, site: SiteId(site), thread: 1, address: size, size, resource: None }
    }

    /// Follows changes, each given by its kind, its site, and a size that is also its address.
    fn course(changes: impl IntoIterator<Item = (ChangeKind, u32, u64)>) -> Course {
        let mut recorder = CourseRecorder::default();
        recorder.allocations_by_thread.insert(1, THREAD_START);
        for (kind, site, size) in changes {
            recorder.add(&change(kind, site, size));
        }
        recorder.finish()
    }

    #[test]
    fn threads_that_start_late_are_no_work_after_a_climb_until_they_do_more() {
        let rest_and_loops = |allocations_of_each: u64| {
            let mut recorder = CourseRecorder::default();
            (0..100).for_each(|_| recorder.add(&change(Acquired, 0, 56)));
            for thread in 2..22 {
                for _ in 0..allocations_of_each {
                    recorder.add(&Change { thread, ..change(Acquired, 1, 9) });
                    recorder.add(&Change { thread, ..change(Released, 1, 9) });
                }
            }
            let course = recorder.finish();
            (course.allocations - course.climbs[0].ended(), course.loops.len())
        };
        assert_eq!(rest_and_loops(7), (0, 1));
        assert_eq!(rest_and_loops(THREAD_START + 10), (200, 2));
    }

    #[test]
    fn a_climb_is_kept_as_it_was_before_the_teardown() {
        let passes =
            (0..10_000).flat_map(|_| [(Acquired, 0, 56), (Acquired, 1, 9), (Released, 1, 9)]);
        let course = course(passes.chain((0..10_000).map(|_| (Released, 0, 56))));
        let [climb] = &course.climbs[..] else { panic!("{course:?}") };
        assert_eq!((climb.steps, climb.top.bytes, climb.outlives_test), (10_000, 560_000, false));
        assert_eq!((climb.began(), climb.ended(), course.allocations), (1, 19_999, 20_000));
        let outline = climb.outline(5);
        assert_eq!((outline[0], outline[2] / 10_000, outline[4]), (56, 27, 560_000));
    }

    #[test]
    fn ever_larger_blocks_that_are_each_freed_are_no_climb() {
        assert!(
            course((1..100).flat_map(|size| [(Acquired, 0, size), (Released, 0, size)]))
                .climbs
                .is_empty()
        );
    }

    #[test]
    fn a_container_is_one_climb_whichever_lines_reallocate_it() {
        let grow =
            |power: u32| [(Moving, power % 3, 1 << power), (Acquired, (power + 1) % 3, 2 << power)];
        let course = course([(Acquired, 0, 8)].into_iter().chain((3..20).flat_map(grow)));
        let [climb] = &course.climbs[..] else { panic!("{course:?}") };
        assert_eq!((climb.doublings, climb.sites.len(), climb.outlives_test), (18, 3, true));
        assert_eq!(
            course.large_blocks,
            [LargeBlock { site: SiteId(2), size: 1 << 20, has_grown: true, released_after: None }]
        );
    }

    #[test]
    fn a_block_that_is_large_from_the_start_has_not_grown() {
        assert!(
            !course([(Acquired, 0, 4 << 20), (Released, 0, 4 << 20)]).large_blocks[0].has_grown
        );
    }
}
