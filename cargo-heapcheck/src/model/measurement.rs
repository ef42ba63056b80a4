//! What was measured of a check: all that `drive` hands to `judge`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::budget::Budgets;
use super::course::Suspects;
use super::error::{AccessFailure, MeasureError};
use super::failure::{FailedCall, TestFailure};
use super::harness::Harness;
use super::history::History;
use super::idle::Idle;
use super::loop_spec::IdleBudgets;
use super::note::Note;
use super::reach::{Loss, Reach};
use super::resident::ResidentMeasurement;
use super::resources::ResourceDetails;
use super::sample::Sample;
use super::units::{Iteration, SiteId};
use super::verdict::Kind;

pub struct Measurement {
    /// The check's name.
    pub name: String,
    pub kind: Kind,
    pub body: Body,
    /// What the measurement as a whole does not cover.
    pub notes: Vec<Note>,
}

pub enum Body {
    Unmeasured(Unmeasured),
    Test(TestMeasurement),
    Loop(LoopMeasurement),
    Run(RunMeasurement),
}

/// An error, with what a process printed that may explain it.
pub struct Unmeasured {
    pub error: MeasureError,
    pub output: Option<String>,
}

impl<E: Into<MeasureError>> From<E> for Unmeasured {
    fn from(error: E) -> Self {
        Self { error: error.into(), output: None }
    }
}

pub struct TestMeasurement {
    /// The name of its binary's Cargo target.
    pub binary_name: String,
    /// Its name as its harness knows it.
    pub test_name: String,
    pub harness: Harness,
    pub repeated: Repeated,
    pub children: Vec<Child>,
    /// Whether it had to be repeated on a new thread each time.
    pub needs_new_threads: bool,
    /// The statics of its own that had to be reset before each iteration.
    pub reset_statics: Vec<String>,
}

/// A process that a test has started in its first iteration, as it was at its end.
pub struct Child {
    pub process: ProcessMeasurement,
    pub suspects: Suspects,
}

/// What part of a test was repeated.
pub enum Repeated {
    Whole(Box<Repetition>),
    /// The test ran once, and each of its calls of the library's `iterate` was repeated.
    Sections {
        sections: Vec<Repetition>,
        /// How many calls began while another was running.
        overlaps: u32,
        /// How the test failed in the end, if it did.
        failure: Option<TestFailure>,
        /// Whether the last section was left in the middle of an iteration.
        is_last_unfinished: bool,
    },
}

impl Repeated {
    pub fn repetitions(&self) -> &[Repetition] {
        match self {
            Self::Whole(repetition) => std::slice::from_ref(repetition),
            Self::Sections { sections, .. } => sections,
        }
    }

    pub fn repetitions_mut(&mut self) -> &mut [Repetition] {
        match self {
            Self::Whole(repetition) => std::slice::from_mut(repetition),
            Self::Sections { sections, .. } => sections,
        }
    }
}

impl TestMeasurement {
    /// Returns how the test failed, if it did.
    pub fn failure(&self) -> Option<&TestFailure> {
        match &self.repeated {
            Repeated::Whole(repetition) => match &repetition.stop {
                StopReason::Failed(failure) => Some(failure),
                _ => None,
            },
            Repeated::Sections { failure, .. } => failure.as_ref(),
        }
    }
}

/// The iterations of a test, or of one section of it.
pub struct Repetition {
    pub process: ProcessMeasurement,
    pub stop: StopReason,
    /// The iterations until the stop. Those that were sampled follow them.
    pub judged: Iteration,
    /// Whether the samples are of warm iterations. Otherwise there is at most that of the first.
    pub is_warm: bool,
    /// What the first iteration had lost, if the heap was scanned then.
    pub first_losses: Option<Vec<Loss>>,
    pub suspects: Suspects,
    /// The children that have lasted through all its iterations.
    pub children: Vec<ProcessMeasurement>,
    /// Where a repeat has panicked.
    pub failed_call: Option<FailedCall>,
    pub notes: Vec<Note>,
}

/// Why a test was not repeated any further.
pub enum StopReason {
    /// The judge needs no more iterations, or can have no more.
    Decided,
    /// It has `repeat = false`.
    RanOnce,
    Failed(TestFailure),
}

pub struct LoopMeasurement {
    pub roles: Vec<RoleMeasurement>,
    /// The steps after the warm-up.
    pub iterations: Iteration,
    /// How many of those had run when the judge needed no more.
    pub judged: Iteration,
    /// Each process at rest, if the loop has idle budgets.
    pub idle: Option<(IdleBudgets, Vec<Idle>)>,
    /// Set if it is a watch, which is a loop with samples in place of steps.
    pub watched: Option<Watched>,
}

pub struct Watched {
    /// The numbers of the samples that are its iterations.
    pub judged: Vec<Iteration>,
    /// The time from the first of those to the last.
    pub time: Duration,
    /// How a program has failed that has ended by itself.
    pub error: Option<MeasureError>,
}

impl Watched {
    pub fn iterations_per_hour(&self) -> f64 {
        (self.judged.len().max(2) - 1) as f64 * 3600.0 / self.time.as_secs_f64().max(1e-3)
    }
}

/// The processes of a loop that do one job, such as a server's workers, summed.
pub struct RoleMeasurement {
    pub process: ProcessMeasurement,
    /// Whether it is a program such as a shell, which only waits for another.
    pub is_wrapper: bool,
}

pub struct RunMeasurement {
    /// The name of the program that was started.
    pub program: String,
    pub pid: u32,
    pub status: Option<ExitStatus>,
    pub was_interrupted: bool,
    /// The processes in the order in which they started.
    pub processes: Vec<EndedProcess>,
    /// What kept some of the processes from being measured.
    pub errors: Vec<MeasureError>,
}

pub struct EndedProcess {
    pub process: ProcessMeasurement,
    /// Whether it ended by executing another program.
    pub was_replaced: bool,
    /// What it had when a signal told it to stop.
    pub before_shutdown: Option<ProcessMeasurement>,
}

/// What was measured of one process, or of several that are judged as one.
#[derive(Default)]
pub struct ProcessMeasurement {
    pub name: String,
    pub pid: u32,
    pub exit: Option<i32>,
    /// The name that its lines in a baseline begin with, if its check has several processes.
    pub role: Option<String>,
    /// The budgets that it is held to. A call of `iterate` can set some in its code.
    pub budgets: Budgets,
    pub observed: Observations,
    /// What its growth is judged on. It has none if it was not repeated.
    pub checkpoint: Option<Checkpoint>,
    pub samples: Vec<Sample>,
    pub resources: ResourceDetails,
    pub resident: ResidentMeasurement,
    /// Why the latest scan could not be made.
    pub unscanned: Option<AccessFailure>,
    /// Whether the scheduler has a say in what it allocates.
    pub has_threads: bool,
    /// Every site that has allocated, if the policy asks for those.
    pub allocating_sites: BTreeSet<SiteId>,
    /// The declared functions that it has called, or has a library for.
    pub found_functions: BTreeSet<String>,
}

/// What a process has held after each iteration, and what looks into its memory have shown.
#[derive(Clone, Default)]
pub struct Observations {
    pub history: History,
    /// The history of each kind of resource. A resource counts as one byte there, so that it gets
    /// the growth rule and the budgets of blocks.
    pub resources: BTreeMap<Arc<str>, History>,
    /// Whether the first iteration has left any resource but the descriptors that were inherited.
    pub keeps_resources_at_first: bool,
    /// The C++ class of each site's blocks, where they have one.
    pub classes: BTreeMap<SiteId, String>,
    /// What the latest scan has found.
    pub reach: Option<Rc<Reach>>,
}

impl Observations {
    /// Whether no iteration has left any block or resource behind.
    pub fn is_empty(&self) -> bool {
        self.history.sites.is_empty()
            && !self.keeps_resources_at_first
            && self.resources.values().all(|history| history.changed_sites().is_empty())
    }

    /// Returns the observations with only some of their iterations, numbered anew.
    pub fn only_at(&self, kept: &[Iteration]) -> Self {
        let resources =
            self.resources.iter().map(|(kind, own)| (Arc::clone(kind), own.only_at(kept)));
        Self {
            history: self.history.only_at(kept),
            resources: resources.collect(),
            keeps_resources_at_first: self.keeps_resources_at_first,
            classes: self.classes.clone(),
            reach: self.reach.clone(),
        }
    }

    /// Tells whether what a site has gained is reachable, if a scan has shown that.
    pub fn is_reachable(&self, site: SiteId) -> Option<bool> {
        let gained = self.history.sites.get(&site).map(|series| series.last() - series.at(1));
        self.reach.as_ref()?.is_reachable(site, gained.unwrap_or_default())
    }
}

/// The observations at the moment when a check stopped for its verdict on growth. The iterations
/// that are sampled afterwards have no bearing on that verdict.
pub struct Checkpoint {
    pub observed: Observations,
    pub deadline: Deadline,
    pub cost: IterationCost,
}

/// Whether more iterations can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Ahead,
    /// No more iterations are allowed, or the test has failed. The machine has no say in that.
    Reached,
    /// The check's time is used up, after so long.
    OutOfTime(Duration),
    /// The memory or the descriptors are used up, which no harmless cache does.
    Exhausted,
}

/// What an iteration costs, which decides how many of them a verdict may ask for.
#[derive(Clone, Copy, Debug)]
pub enum IterationCost {
    /// A test is measured by its fastest iteration, which a busy machine changes least.
    Test {
        fastest: Duration,
    },
    Loop,
    /// A watch has had its samples in so much time.
    Watch(Duration),
}
