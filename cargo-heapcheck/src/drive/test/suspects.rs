//! Picks out what may be worth a warning, and so a closer look. A site is named only once it has
//! passed every test that needs no debug info.

use std::collections::BTreeSet;

use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::drive::tracker::Tracker;
use crate::judge::progress;
use crate::model::course::{Climb, Course, LargeBlock};
use crate::model::error::MeasureError;
use crate::model::library_internals::makes_room;
use crate::model::stack::Stack;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;
use crate::model::{executors, names};

/// Each large container takes a run of its own.
const MOST_LARGE_BLOCKS: usize = 3;

/// The most calls between `malloc` and the executor's function that allocates a task.
const MOST_CALLS: usize = 16;

pub struct SuspectFilter<'f, 'a> {
    pub tracker: &'f mut Tracker<'a>,
    pub context: &'a Context<'a>,
    /// The name of the test, whose own code is not under test.
    pub test: &'f str,
}

impl SuspectFilter<'_, '_> {
    pub fn climbs(&mut self, course: &Course) -> Vec<Climb> {
        let mut climbs = Vec::new();
        for climb in course.climbs.iter().filter(|climb| progress::lasts(climb, course)) {
            if progress::is_part_of_teardown(climb, &climbs) {
                continue;
            }
            let stack = climb.sites.first().and_then(|&site| self.stack_under_test(site));
            let is_meant = |stack: Stack| {
                progress::is_asked_for(&stack, self.test)
                    || progress::is_one_call(climb, &stack)
                    || progress::is_within_c_library(climb, &stack)
            };
            if !stack.is_none_or(is_meant) {
                climbs.push(Climb { passes: course.passes_during(climb), ..climb.clone() });
            }
        }
        climbs
    }

    pub fn large_blocks(&mut self, course: &Course) -> Vec<LargeBlock> {
        let mut seen = BTreeSet::new();
        // A container that is made large is meant to be.
        let is_suspect = |block: &LargeBlock| {
            let stack =
                seen.insert(block.site).then(|| self.stack_under_test(block.site)).flatten();
            stack.is_some_and(|stack| {
                block.has_grown || stack.0.iter().any(|frame| makes_room(frame.name()))
            })
        };
        course.large_blocks.iter().copied().filter(is_suspect).take(MOST_LARGE_BLOCKS).collect()
    }

    /// Whether a process has tasks that the code under test has spawned.
    pub fn has_tasks(&mut self, process: &mut TracedProcess) -> Result<bool, MeasureError> {
        let context = self.context;
        let is_task = |site: SiteId| {
            let calls = context.calls.calls(site);
            let functions = calls
                .iter()
                .take(MOST_CALLS)
                .filter_map(|call| context.session.symbols.function(call));
            functions
                .filter(|name| name.contains("RawTask"))
                .any(|name| executors::allocates_task(&names::plain_function(&name)))
        };
        let mut tasks = process.heap.live()?.into_keys().filter(|&site| is_task(site));
        Ok(tasks.any(|site| progress::spawns_under_test(&context.stack(site), self.test)))
    }

    fn stack_under_test(&mut self, site: SiteId) -> Option<Stack> {
        let stack = self.tracker.bears_on_growth(site).then(|| self.context.stack(site))?;
        progress::is_under_test(&stack, self.test).then_some(stack)
    }
}
