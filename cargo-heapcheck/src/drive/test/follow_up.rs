//! Follows up what the first run of a test gives reason to warn of.
//!
//! A second run shows whether a climb comes again, and when it ends. A third is held just before
//! that, so that a scan can see who holds the blocks.

use std::rc::Rc;

use super::repeater::Repeater;
use super::suspects::SuspectFilter;
use crate::model::course::{Course, Suspects};
use crate::model::error::MeasureError;
use crate::model::reach::Reach;
use crate::observe::events::HoldPoint;
use crate::observe::scan::Depth;

impl<'a> Repeater<'_, 'a> {
    /// `first` is the course of the first iteration. Without `can_repeat`, that is all there is.
    pub(super) fn find_suspects(
        &mut self,
        first: &Course,
        can_repeat: bool,
    ) -> Result<Suspects, MeasureError> {
        let mut suspects = Suspects {
            climbs: self.filter().climbs(first),
            at_shutdowns: std::mem::take(&mut self.process.at_shutdowns),
            ..Suspects::default()
        };
        if can_repeat
            && suspects.climbs.iter().any(|climb| !climb.outlives_test)
            && let Some(warm) = self.follow_iteration(None)?
        {
            // What stays is there already, and does not climb again.
            suspects.climbs.retain(|climb| climb.outlives_test);
            suspects.climbs.splice(
                ..0,
                self.filter().climbs(&warm).into_iter().filter(|climb| !climb.outlives_test),
            );
        }
        if let Some(climb) = suspects.climbs.iter().find(|climb| climb.resource.is_none()) {
            // The threads of one run may be a little ahead of those of another.
            let hold =
                HoldPoint::After(climb.events.end - (climb.events.end - climb.events.start) / 20);
            suspects.at_top =
                self.scan_within((!climb.outlives_test).then_some(hold), can_repeat)?;
        }
        for block in self.filter().large_blocks(first) {
            let hold = block
                .released_after
                .map(|earlier| HoldPoint::ReleaseOf { size: block.size, earlier });
            suspects
                .large_blocks
                .extend(self.scan_within(hold, can_repeat)?.map(|reach| (block, reach)));
        }
        Ok(suspects)
    }

    fn filter(&mut self) -> SuspectFilter<'_, 'a> {
        SuspectFilter {
            tracker: &mut self.tracker,
            context: self.context,
            test: &self.test.test_name,
        }
    }

    /// Scans the test at a point within one more run or, without one, as it is now.
    fn scan_within(
        &mut self,
        hold: Option<HoldPoint>,
        can_repeat: bool,
    ) -> Result<Option<Rc<Reach>>, MeasureError> {
        let reach = match hold {
            Some(_) if !can_repeat => None,
            Some(_) => self.follow_iteration(hold)?.and(self.process.held.take()),
            None => self.tracker.look(self.process.require_traced()?, Depth::Types)?,
        };
        Ok(reach.map(Rc::new))
    }
}
