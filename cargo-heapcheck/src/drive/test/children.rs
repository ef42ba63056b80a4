//! Follows the processes that a test starts.
//!
//! Only the project's own programs are measured, which are those in the folder of the build. Each is
//! watched through the test's first iteration, and scanned before it ends. One that lasts beyond
//! that is measured after every iteration, as the test is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use heapcheck_tracer::ledger::Reader;

use super::settle::Settler;
use super::suspects::SuspectFilter;
use crate::drive::exit;
use crate::drive::listener::Watched;
use crate::drive::process_tree::{ProcessTree, TracedProcess};
use crate::drive::session::Context;
use crate::drive::tracker::{Subject, Tracker, Watch};
use crate::judge::progress::Outlook;
use crate::model::budget::Budgets;
use crate::model::course::Suspects;
use crate::model::error::MeasureError;
use crate::model::measurement::{Child, Deadline, IterationCost, ProcessMeasurement};
use crate::observe::allocator;
use crate::observe::scan::Depth;
use crate::observe::symbols::module_name;

/// A test that starts more processes than this starts the same ones over and over.
const MOST_WATCHED: usize = 32;

pub struct Children<'a> {
    context: &'a Context<'a>,
    /// The folder below which the project's programs lie.
    folder: PathBuf,
    /// While this exists, they wait at their exits.
    link: Option<Watched>,
    /// The children that are being watched, by the arrival of their ledgers.
    watched: BTreeMap<usize, Tracker<'a>>,
    /// Those that have been seen to their end, or to that of the first iteration.
    pub measured: BTreeMap<usize, Child>,
    /// The names of all programs that the test has started.
    programs: BTreeSet<String>,
}

impl<'a> Children<'a> {
    pub fn new(link: Watched, context: &'a Context<'a>) -> Self {
        Self {
            context,
            folder: link.folder.clone(),
            link: Some(link),
            watched: BTreeMap::new(),
            measured: BTreeMap::new(),
            programs: BTreeSet::new(),
        }
    }

    pub fn are_watched(&self) -> bool {
        !self.watched.is_empty()
    }

    fn is_own(&self, child: &TracedProcess) -> bool {
        child.heap.ledger.program().starts_with(&self.folder)
    }

    /// Attends to the children that have arrived, that have events, or that are ending.
    pub fn poll(&mut self, tree: &mut ProcessTree) -> Result<(), MeasureError> {
        for child in tree.running() {
            let is_new = |children: &Self| {
                !children.watched.contains_key(&child.arrival)
                    && !children.measured.contains_key(&child.arrival)
                    && children.watched.len() + children.measured.len() < MOST_WATCHED
            };
            if self.link.is_some() && is_new(self) && self.is_own(child) {
                let mut tracker = new_tracker(child, self.context);
                tracker.begin_course();
                self.watched.insert(child.arrival, tracker);
            }
            match self.watched.get_mut(&child.arrival) {
                Some(tracker) => drop(tracker.take_events(child, false)?),
                None => child.heap.ledger.decline_events(Reader::Judge),
            }
            if exit::is_waiting(child) {
                exit::hold(child, |child| self.measure(child))?;
            }
        }
        self.note_ended(tree);
        Ok(())
    }

    pub fn note_ended(&mut self, tree: &mut ProcessTree) {
        for child in tree.take_ended() {
            self.watched.remove(&child.arrival);
            if !child.was_replaced {
                self.programs.insert(module_name(&child.heap.ledger.program()));
            }
        }
    }

    /// Measures the children that are being watched as they are now, since they may not be there
    /// for much longer.
    pub fn measure_running(&mut self, tree: &mut ProcessTree) -> Result<(), MeasureError> {
        tree.running().try_for_each(|child| self.measure(child))
    }

    /// Does the same for the last time. The children that come later are not watched.
    pub fn end_watch(&mut self, tree: &mut ProcessTree) -> Result<(), MeasureError> {
        self.link = None;
        self.measure_running(tree)
    }

    /// Ends the watch of a child. One that cannot be measured is left to the note on the others.
    fn measure(&mut self, child: &mut TracedProcess) -> Result<(), MeasureError> {
        let Some(mut tracker) = self.watched.remove(&child.arrival) else { return Ok(()) };
        tracker.take_events(child, false)?;
        child.heap.ledger.decline_events(Reader::Judge);
        if !is_measurable(child, self.context) {
            return Ok(());
        }
        let course = tracker.take_course();
        let mut filter = SuspectFilter { tracker: &mut tracker, context: self.context, test: "" };
        let (climbs, large) = (filter.climbs(&course), filter.large_blocks(&course));
        let has_suspects = !climbs.is_empty() || !large.is_empty() || filter.has_tasks(child)?;
        tracker.record(child.heap.live()?);
        tracker.scan([&mut *child], Depth::Words)?;
        let has_losses =
            tracker.observed().reach.as_ref().is_some_and(|reach| !reach.losses.is_empty());
        if has_suspects || has_losses {
            tracker.scan([&mut *child], Depth::Types)?;
        }
        let Some(reach) = tracker.observed().reach.clone() else { return Ok(()) };
        let still_live = large.into_iter().filter(|block| block.released_after.is_none());
        let suspects = Suspects {
            climbs,
            large_blocks: still_live.map(|block| (block, Rc::clone(&reach))).collect(),
            at_top: Some(Rc::clone(&reach)),
            at_shutdowns: vec![reach],
        };
        tracker.measurement.exit = child.heap.ledger.exit();
        self.measured.insert(child.arrival, Child { process: tracker.finish(), suspects });
        Ok(())
    }

    /// Returns the children that were measured, and the names of the other programs among those that
    /// have arrived or were `launched`.
    pub fn finish(mut self, launched: Vec<String>) -> (Vec<Child>, BTreeSet<String>) {
        self.programs.extend(launched);
        for child in self.measured.values() {
            self.programs.remove(&child.process.name);
        }
        (self.measured.into_values().collect(), self.programs)
    }
}

fn is_measurable(child: &mut TracedProcess, context: &Context) -> bool {
    child.heap.ledger.validate().is_ok()
        && allocator::inspect(&mut child.heap, context.session.symbols).is_ok()
}

/// A test's budgets are not its children's.
fn new_tracker<'a>(child: &TracedProcess, context: &'a Context<'a>) -> Tracker<'a> {
    let name = module_name(&child.heap.ledger.program());
    let subject =
        Subject { name, pid: child.pid, role: None, budgets: Budgets::new(), harness: None };
    Tracker::new(subject, context)
}

/// The project's own programs that have been running since the first iteration of a test, or of a
/// section, by the arrival of their ledgers.
#[derive(Default)]
pub struct Lasting<'a>(BTreeMap<usize, (Tracker<'a>, Settler)>);

impl<'a> Lasting<'a> {
    pub fn find(children: &Children<'a>, tree: &mut ProcessTree) -> Self {
        let mut lasting = BTreeMap::new();
        for child in tree.running().filter(|child| children.is_own(child)).take(MOST_WATCHED) {
            if is_measurable(child, children.context) {
                let tracker = new_tracker(child, children.context);
                lasting.insert(child.arrival, (tracker, Settler::new(child.pid)));
            }
        }
        Self(lasting)
    }

    /// Does `work` for each of them, and forgets those that have ended.
    fn each(
        &mut self,
        tree: &mut ProcessTree,
        mut work: impl FnMut(
            &mut Tracker<'a>,
            &mut Settler,
            &mut TracedProcess,
        ) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        let mut earlier = std::mem::take(&mut self.0);
        for child in
            tree.running().filter(|child| earlier.contains_key(&child.arrival)).collect::<Vec<_>>()
        {
            if let Some((mut tracker, mut settler)) =
                earlier.remove(&child.arrival).filter(|_| child.is_running())
            {
                work(&mut tracker, &mut settler, child)?;
                self.0.insert(child.arrival, (tracker, settler));
            }
        }
        Ok(())
    }

    /// `time` is how long the iteration has taken.
    pub fn end_iteration(
        &mut self,
        tree: &mut ProcessTree,
        time: Duration,
    ) -> Result<(), MeasureError> {
        self.each(tree, |tracker, settler, child| {
            settler.settle(time);
            tracker.end_iteration([child])
        })
    }

    /// Asks the judge what the iterations so far show of each.
    pub fn outlooks(
        &mut self,
        tree: &mut ProcessTree,
        deadline: Deadline,
        cost: IterationCost,
    ) -> Result<Vec<Outlook>, MeasureError> {
        let mut outlooks = Vec::new();
        self.each(tree, |tracker, _, child| {
            tracker.look_at_contents([child], Watch::Gaining)?;
            outlooks.push(tracker.outlook(deadline, cost));
            Ok(())
        })?;
        Ok(outlooks)
    }

    /// Ends their measurement at the judge's last answer.
    pub fn stop(
        mut self,
        tree: &mut ProcessTree,
        deadline: Deadline,
        cost: IterationCost,
    ) -> Result<Vec<ProcessMeasurement>, MeasureError> {
        self.each(tree, |tracker, _, child| {
            let outlook = tracker.outlook(deadline, cost);
            if outlook.has_growing_blocks() {
                tracker.scan([&mut *child], Depth::Types)?;
            }
            tracker.stop_at(&outlook);
            tracker.describe_resources(child)
        })?;
        Ok(self.0.into_values().map(|(tracker, _)| tracker.finish()).collect())
    }
}
