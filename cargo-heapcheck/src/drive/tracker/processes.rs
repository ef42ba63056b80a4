//! Follows the processes that are measured as one: a test, a role in a loop, or a process of a run.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::course::CourseRecorder;
use super::filter::SiteFilter;
use super::resources::{self, ResourceHistory};
use super::sampler::Sampler;
use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Context;
use crate::judge::progress::{self, Outlook, Progress};
use crate::model::budget::Budgets;
use crate::model::course::{Course, LARGE_BLOCK};
use crate::model::error::MeasureError;
use crate::model::harness::{Attribution, Harness};
use crate::model::history::{FirstWrites, History};
use crate::model::measurement::{
    Checkpoint, Deadline, IterationCost, Observations, ProcessMeasurement,
};
use crate::model::reach::Reach;
use crate::model::resident::Residence;
use crate::model::sample::{Group, Sample};
use crate::model::units::{Amount, Iteration, SiteId};
use crate::observe::classes;
use crate::observe::contents::Contents;
use crate::observe::resident::{self, Throttle};
use crate::observe::resources::{HeldResource, ResourceWatcher};
use crate::observe::scan::{self, Depth};

type Amounts = BTreeMap<SiteId, Amount>;

/// What a tracker measures.
pub struct Subject {
    pub name: String,
    /// The pid of its first process.
    pub pid: u32,
    /// The name that its lines in a baseline begin with, if its check has several subjects.
    pub role: Option<String>,
    pub budgets: Budgets,
    /// What runs its tests, whose own sites are left out.
    pub harness: Option<Harness>,
}

/// Which blocks to look into for writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    All,
    /// Only those of sites that have gained. A server's other blocks are full of buffers and
    /// statistics that fill in harmless ways.
    Gaining,
}

/// One of the processes that a tracker follows.
#[derive(Default)]
pub struct Member {
    /// The iterations that it has been measured after.
    pub iterations: Iteration,
    /// The iterations in which it came to hold more.
    pub gains: Iteration,
    live: Amounts,
    contents: Option<Contents>,
    resources: ResourceWatcher,
}

/// The figures of its members are summed, so that they may come and go. A method that takes
/// `running` processes takes the members that are running, and makes a member of any new one.
pub struct Tracker<'a> {
    pub measurement: ProcessMeasurement,
    context: &'a Context<'a>,
    filter: SiteFilter<'a>,
    pub(super) progress: Progress<'a>,
    /// The members, by the arrival of their ledgers.
    members: BTreeMap<usize, Member>,
    /// What the members that have ended in this iteration took with them.
    departed: Amounts,
    sampler: Sampler,
    /// It follows the current iteration, if that has been asked for.
    course: Option<CourseRecorder>,
    resources: ResourceHistory,
    resident_looks: Throttle,
    /// In a watch, the bytes of each site at the highest sample.
    pub(super) highest: Vec<(SiteId, i64)>,
}

impl<'a> Tracker<'a> {
    pub fn new(subject: Subject, context: &'a Context<'a>) -> Self {
        let Subject { name, pid, role, budgets, harness } = subject;
        Self {
            context,
            filter: SiteFilter::new(context, harness),
            progress: Progress::new(context.policy, context, role.clone()),
            measurement: ProcessMeasurement {
                name,
                pid,
                role,
                budgets,
                ..ProcessMeasurement::default()
            },
            members: BTreeMap::new(),
            departed: Amounts::new(),
            sampler: Sampler::default(),
            course: None,
            resources: ResourceHistory::default(),
            resident_looks: Throttle::default(),
            highest: Vec::new(),
        }
    }

    pub fn observed(&self) -> &Observations {
        &self.measurement.observed
    }

    pub fn history(&self) -> &History {
        &self.measurement.observed.history
    }

    pub fn needs_samples(&self) -> bool {
        self.context.policy.needs_samples(&self.measurement.budgets)
    }

    pub fn needs_events(&self) -> bool {
        self.context.policy.needs_events(&self.measurement.budgets)
    }

    pub fn is_counted(&mut self, site: SiteId) -> bool {
        self.filter.is_counted(site)
    }

    pub fn bears_on_growth(&mut self, site: SiteId) -> bool {
        self.filter.bears_on_growth(site)
    }

    /// Whether the harness's own sites have been recognised, which takes symbols.
    pub fn has_seen_harness(&self) -> bool {
        self.filter.has_seen(Attribution::Harness)
    }

    pub fn add_member(&mut self, process: &TracedProcess) {
        self.members.entry(process.arrival).or_default();
    }

    pub fn has_member(&self, process: &TracedProcess) -> bool {
        self.members.contains_key(&process.arrival)
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Removes a member that has ended. With `is_sampling`, what it did counts towards the next sample.
    pub fn remove_member(
        &mut self,
        process: &mut TracedProcess,
        is_sampling: bool,
    ) -> Result<Member, MeasureError> {
        if is_sampling {
            self.take_events(process, true)?;
            if self.needs_events() {
                let live = process.heap.live()?.into_iter();
                self.add_events(live.map(|(site, amount)| (site, amount.bytes.wrapping_neg())));
            }
            self.sampler.add_allocations(process.heap.new_allocations()?);
        }
        let member = self.members.remove(&process.arrival).unwrap_or_default();
        for (&site, &live) in &member.live {
            *self.departed.entry(site).or_default() += Amount::default() - live;
        }
        Ok(member)
    }

    /// Adds an iteration to the histories of blocks and of resources.
    pub fn end_iteration<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
    ) -> Result<(), MeasureError> {
        let kinds = self.context.policy.resource_kinds();
        let (mut changes, mut held) = (std::mem::take(&mut self.departed), Vec::new());
        let mut older_freed = None;
        for process in running {
            let member = self.members.entry(process.arrival).or_default();
            let own = process.heap.changes()?;
            member.iterations += 1;
            member.gains += Iteration::from(own.values().copied().sum::<Amount>().weight() > 0);
            for (site, change) in own {
                *member.live.entry(site).or_default() += change;
                *changes.entry(site).or_default() += change;
            }
            if process.heap.ledger.is_attached() {
                older_freed = Some(process.heap.ledger.header().older_freed.load(Relaxed));
            } else {
                held.extend(member.resources.look(process.pid, &mut process.heap, kinds)?);
            }
        }
        self.record(changes);
        // A tracer that has come later hooks only the allocator, so it sees no resources.
        if let Some(blocks) = older_freed {
            self.measurement.observed.history.record_older_freed(blocks as i64);
            return Ok(());
        }
        held.retain(|resource: &HeldResource| {
            self.filter.bears_on_growth(resource.site)
                && !self.filter.is_thread_record(resource.site)
        });
        self.resources.record(held, &mut self.measurement.observed, kinds);
        Ok(())
    }

    /// Adds an iteration in which these blocks have changed. It is the whole history of a process
    /// that has ended in its first.
    pub fn record(&mut self, mut changes: Amounts) {
        changes.retain(|&site, _| self.filter.bears_on_growth(site));
        self.measurement.observed.history.record(changes);
    }

    /// Returns the weight of what each site holds now, blocks and resources alike. This look is no
    /// iteration's, and leaves no trace.
    pub fn peek(&self, process: &mut TracedProcess) -> Result<BTreeMap<SiteId, i64>, MeasureError> {
        let live = process.heap.live()?.into_iter();
        let mut weights = BTreeMap::from_iter(live.map(|(site, amount)| (site, amount.weight())));
        let member = self.members.get(&process.arrival);
        let mut watcher = member.map(|member| member.resources.clone()).unwrap_or_default();
        for resource in
            watcher.look(process.pid, &mut process.heap, self.context.policy.resource_kinds())?
        {
            *weights.entry(resource.site).or_default() += 1;
        }
        Ok(weights)
    }

    /// Takes a site out of the histories, because what it gains is no growth: other threads free it, say.
    pub fn forget(&mut self, site: SiteId) {
        let observed = &mut self.measurement.observed;
        for history in observed.resources.values_mut().chain([&mut observed.history]) {
            history.forget(site);
        }
        self.filter.note_freed_later(site);
    }

    /// Takes in the events that are waiting, and tells whether there were any.
    pub fn take_events(
        &mut self,
        process: &mut TracedProcess,
        has_ended: bool,
    ) -> Result<bool, MeasureError> {
        let events = process.heap.take_events(has_ended)?;
        let has_events = !events.is_empty();
        if let Some(course) = &mut self.course {
            events.iter().for_each(|change| course.add(change));
        }
        if self.needs_events() {
            let of_blocks = events.iter().filter(|change| change.resource.is_none());
            self.add_events(of_blocks.map(|change| (change.site, change.bytes())));
        }
        Ok(has_events)
    }

    /// Follows the events from now on, until [`Self::take_course`].
    pub fn begin_course(&mut self) {
        self.course = Some(CourseRecorder::default());
    }

    pub fn follows_course(&self) -> bool {
        self.course.is_some()
    }

    pub fn take_course(&mut self) -> Course {
        self.course.take().map(CourseRecorder::finish).unwrap_or_default()
    }

    /// Scans a process, if the system allows that, and leaves no trace in the measurement.
    pub fn look(
        &self,
        process: &mut TracedProcess,
        depth: Depth,
    ) -> Result<Option<Reach>, MeasureError> {
        let scanned =
            scan::scan(process.pid, &mut process.heap, self.context.session.symbols, depth)?;
        Ok(scanned.ok().map(|scanned| scanned.reach))
    }

    pub(super) fn add_events(&mut self, events: impl IntoIterator<Item = (SiteId, i64)>) {
        let observed = &self.measurement.observed;
        self.sampler.add_events(events, |site| {
            groups(&mut self.filter, &mut self.progress, observed, site)
        });
    }

    /// Returns the figures of the iteration that has just ended.
    pub fn sample<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
    ) -> Result<Sample, MeasureError> {
        for process in running {
            self.sampler.add_allocations(process.heap.new_allocations()?);
        }
        let (sampler, observed) = (std::mem::take(&mut self.sampler), &self.measurement.observed);
        Ok(sampler.finish(&observed.history, |site| {
            groups(&mut self.filter, &mut self.progress, observed, site)
        }))
    }

    /// Gains access to a member's memory, which the system may refuse.
    pub fn open_contents(&mut self, process: &TracedProcess) -> io::Result<()> {
        let member = self.members.entry(process.arrival).or_default();
        if member.contents.is_none() {
            member.contents = Some(Contents::open(process.pid)?);
        }
        Ok(())
    }

    /// Looks into blocks for places that are written for the first time, to see a container go on
    /// between its doublings. Tells whether every look so far has taken in every block.
    pub fn look_at_contents<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
        watch: Watch,
    ) -> Result<bool, MeasureError> {
        let (mut writes, mut is_complete) = (FirstWrites::new(), true);
        let history = self.history();
        if watch == Watch::All
            || history.changed_sites().into_iter().any(|site| history.has_gained(site))
        {
            for process in running {
                // Without its contents, such growth is inconclusive and never a pass.
                let _ = self.open_contents(process);
                let member = self.members.entry(process.arrival).or_default();
                let Some(contents) = &mut member.contents else { continue };
                let is_watched = |site| match watch {
                    Watch::All => self.filter.bears_on_growth(site),
                    Watch::Gaining => self.measurement.observed.history.has_gained(site),
                };
                for ((site, block), bytes) in
                    contents.first_writes(&mut process.heap, is_watched)?
                {
                    // Each member numbers its blocks from the start.
                    writes.insert((site, block ^ (process.arrival as u64) << 40), bytes);
                }
                is_complete &= contents.is_complete;
            }
        }
        writes.retain(|&(site, _), _| !self.filter.is_ring(site));
        self.measurement.observed.history.record_first_writes(writes);
        Ok(is_complete)
    }

    /// Finds the C++ class of each site's blocks.
    pub fn find_classes(&mut self, process: &mut TracedProcess) -> Result<(), MeasureError> {
        let found = classes::of(process.pid, &mut process.heap, self.context.session.symbols)?;
        self.measurement.observed.classes.extend(found);
        Ok(())
    }

    /// Scans the heaps of the members, in place of any scan before.
    pub fn scan<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
        depth: Depth,
    ) -> Result<(), MeasureError> {
        (self.measurement.observed.reach, self.measurement.unscanned) = (None, None);
        let mut all: Option<Reach> = None;
        for process in running {
            match scan::scan(process.pid, &mut process.heap, self.context.session.symbols, depth)? {
                Ok(scanned) => {
                    if scanned.has_classes {
                        self.find_classes(process)?;
                    }
                    let reach = Rc::new(scanned.reach);
                    if depth != Depth::Words {
                        self.record_holders(process, &reach);
                    }
                    all.get_or_insert_default().join(Rc::unwrap_or_clone(reach));
                }
                Err(error) => self.measurement.unscanned = Some(scan::access_failure(&error)),
            }
        }
        if let Some(reach) = all {
            self.measurement.observed.history.record_lost(&reach.lost);
            self.measurement.observed.reach = Some(Rc::new(reach));
        }
        Ok(())
    }

    fn record_holders(&self, process: &TracedProcess, reach: &Rc<Reach>) {
        if let Some(sink) = &self.context.sink {
            let holders =
                progress::holders_of_heaviest(reach, self.context.policy.rules, self.context);
            let by_calls =
                holders.into_iter().map(|(site, holding)| (process.heap.calls(site), holding));
            sink.holders(process.pid, by_calls.collect());
        }
    }

    /// Whether a site has a block so large that a scan should say how much of it is in use.
    pub fn has_large_block(&self) -> bool {
        let mut live = self.history().sites.values().map(|series| series.last());
        live.any(|live| live.bytes >= LARGE_BLOCK as i64 * live.blocks.max(1))
    }

    /// Adds the members' resident memory to its series, unless the latest look was within
    /// `interval` or another would slow the check down.
    pub fn sample_resident(&mut self, interval: Duration, pids: impl IntoIterator<Item = u32>) {
        let look = || pids.into_iter().map(resident::total).sum::<Option<u64>>();
        if let Some(total) = self.resident_looks.run(interval, look) {
            let (at, totals) = (self.history().iterations, &mut self.measurement.resident.totals);
            totals.change(at, Amount { bytes: total as i64, blocks: 0 } - totals.last());
        }
    }

    /// Divides the members' resident memory into its parts. A scan touches pages, so this comes first.
    pub fn measure_resident<'p>(
        &mut self,
        running: impl IntoIterator<Item = &'p mut TracedProcess>,
    ) -> Result<(), MeasureError> {
        let mut all = Residence::default();
        for process in running {
            match resident::measure(process.pid, &mut process.heap, self.context.session.symbols)? {
                Some(own) => all.join(own),
                None => return Ok(()),
            }
        }
        self.measurement.resident.at_end = Some(all);
        Ok(())
    }

    /// Asks the judge what the iterations so far show.
    pub fn outlook(&mut self, deadline: Deadline, cost: IterationCost) -> Outlook {
        self.progress.outlook(&self.measurement.observed, &self.measurement.budgets, deadline, cost)
    }

    /// Keeps what the latest outlook rests on, as the basis of the verdict on growth.
    pub fn stop_at(&mut self, outlook: &Outlook) {
        let (observed, deadline, cost) = (self.observed().clone(), outlook.deadline, outlook.cost);
        self.measurement.checkpoint = Some(Checkpoint { observed, deadline, cost });
    }

    /// Takes from a member what a report of its resources may need, while it is still there.
    pub fn describe_resources(&mut self, process: &mut TracedProcess) -> Result<(), MeasureError> {
        self.measurement.found_functions.extend(resources::found_functions(process, self.context));
        let watcher = &mut self.members.entry(process.arrival).or_default().resources;
        self.resources.describe(
            process,
            watcher,
            &self.measurement.observed,
            self.context.policy.resource_kinds(),
        )
    }

    /// Lists every site at which a member has allocated, if the policy needs those.
    pub fn list_allocating_sites(
        &mut self,
        process: &mut TracedProcess,
    ) -> Result<(), MeasureError> {
        if self.context.policy.needs_allocating_sites() {
            let sites =
                process.heap.allocated()?.into_keys().filter(|&site| self.filter.is_counted(site));
            self.measurement.allocating_sites.extend(sites);
        }
        Ok(())
    }

    pub fn finish(mut self) -> ProcessMeasurement {
        self.measurement.has_threads = self.filter.has_threads();
        self.measurement.resources = self.resources.finish(|site| self.filter.is_counted(site));
        self.measurement
    }
}

fn groups(
    filter: &mut SiteFilter,
    progress: &mut Progress,
    observed: &Observations,
    site: SiteId,
) -> Vec<Group> {
    if filter.is_counted(site) { progress.groups(observed, site) } else { Vec::new() }
}
