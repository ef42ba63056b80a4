//! Follows up what the first run of a test gives reason to warn of.
//!
//! A second run shows whether a climb comes again, and when it ends. A third is held just before
//! that, so that a scan can see who holds the blocks.

use std::rc::Rc;

use super::repeater::Repeater;
use crate::judge::progress;
use crate::model::course::{Climb, Course, Suspects};
use crate::model::error::MeasureError;
use crate::model::reach::Reach;
use crate::model::stack::Stack;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;
use crate::observe::events::HoldPoint;
use crate::observe::scan::Depth;

/// Each large container takes a run of its own.
const MOST_LARGE_BLOCKS: usize = 3;

impl Repeater<'_, '_> {
    /// `first` is the course of the first iteration. Without `can_repeat`, that is all there is.
    pub(super) fn find_suspects(
        &mut self,
        first: &Course,
        can_repeat: bool,
    ) -> Result<Suspects, MeasureError> {
        let mut suspects = Suspects { climbs: self.suspect_climbs(first), ..Suspects::default() };
        if !can_repeat {
            return Ok(suspects);
        }
        if suspects.climbs.iter().any(|climb| !climb.outlives_test)
            && let Some(warm) = self.follow_iteration(None)?
        {
            // What stays is there already, and does not climb again.
            suspects.climbs.retain(|climb| climb.outlives_test);
            suspects.climbs.splice(
                ..0,
                self.suspect_climbs(&warm).into_iter().filter(|climb| !climb.outlives_test),
            );
        }
        if let Some(climb) = suspects.climbs.first() {
            // The threads of one run may be a little ahead of those of another.
            let hold =
                HoldPoint::After(climb.events.end - (climb.events.end - climb.events.start) / 20);
            suspects.at_top = self.scan_within((!climb.outlives_test).then_some(hold))?;
        }
        let mut large = first.large_blocks.clone();
        large.retain(|block| self.stack_under_test(block.site).is_some());
        large.dedup_by_key(|block| block.site);
        for block in large.into_iter().take(MOST_LARGE_BLOCKS) {
            let hold = (!block.outlives_test).then_some(HoldPoint::ReleaseOf(block.size));
            suspects.large_blocks.extend(self.scan_within(hold)?.map(|reach| (block, reach)));
        }
        Ok(suspects)
    }

    fn suspect_climbs(&mut self, course: &Course) -> Vec<Climb> {
        let mut climbs = Vec::new();
        for climb in course.climbs.iter().filter(|climb| progress::lasts(climb, course)) {
            if progress::is_part_of_teardown(climb, &climbs) {
                continue;
            }
            let stack = climb.sites.first().and_then(|&site| self.stack_under_test(site));
            if stack.is_some_and(|stack| !progress::is_asked_for(&stack, &self.test.test_name)) {
                climbs.push(climb.clone());
            }
        }
        climbs
    }

    fn stack_under_test(&mut self, site: SiteId) -> Option<Stack> {
        let stack = self.tracker.bears_on_growth(site).then(|| self.context.stack(site))?;
        progress::is_under_test(&stack, &self.test.test_name).then_some(stack)
    }

    /// Scans the test at a point within one more run or, without one, as it is now.
    fn scan_within(&mut self, hold: Option<HoldPoint>) -> Result<Option<Rc<Reach>>, MeasureError> {
        let reach = match hold {
            Some(_) => self.follow_iteration(hold)?.and(self.tracker.held.take()),
            None => self.tracker.look(self.process.require_traced()?, Depth::Types)?,
        };
        Ok(reach.map(Rc::new))
    }
}
