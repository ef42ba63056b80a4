//! One process that runs one test, an iteration at a time.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use heapcheck_tracer::ledger::{Handshake, HoldCause, Reply, Stage};
use heapcheck_tracer::protocol::{
    DETOURS_VARIABLE, REPEAT_ON_NEW_THREADS, REPEAT_ON_ONE_THREAD, REPEAT_OWN_HARNESS,
    REPEAT_PAST_EXIT, REPEAT_VARIABLE, REPEATED_FUNCTION_VARIABLE, TracerOptions,
};
use rustix::thread::futex;

use super::children::Children;
use super::statics;
use super::suspects::SuspectFilter;
use crate::drive::exit;
use crate::drive::listener::LedgerListener;
use crate::drive::process_tree::{Containment, ProcessTree, TracedProcess};
use crate::drive::session::Context;
use crate::drive::tracker::Tracker;
use crate::model::checks::TestCheck;
use crate::model::error::MeasureError;
use crate::model::exit::exit_code;
use crate::model::failure::Ending;
use crate::model::harness::Harness;
use crate::model::measurement::Child;
use crate::model::reach::Reach;
use crate::model::units::Iteration;
use crate::observe::events;
use crate::observe::scan::Depth;
use crate::observe::symbols::module_name;
use crate::os::capture::Capture;
use crate::os::interrupt::{self, TICK};
use crate::os::process;

/// How long exit handlers may take after the last iteration.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// Each generation takes sites of its own, so there are few. With three, any two iterations that are
/// a power of two apart, as the looks at contents are, differ in theirs.
const GENERATIONS: Iteration = 3;

/// A test that fails on a later iteration must not leave pending snapshots or regression files in
/// the user's tree.
const NO_FILES: [(&str, &str); 3] = [
    ("INSTA_UPDATE", "no"),
    ("INSTA_FORCE_PASS", "0"),
    ("PROPTEST_DISABLE_FAILURE_PERSISTENCE", "1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threading {
    /// Every iteration runs on the main thread, which shows thread-locals that grow.
    OneThread,
    /// Each runs on a new thread, as under `cargo test`.
    NewThreads,
}

/// How often the latest iteration was found asleep, and how often awake.
#[derive(Default)]
struct Looks {
    asleep: u32,
    awake: u32,
}

/// What is known of a test process once it has ended.
pub struct Ended {
    pub exit: Option<i32>,
    pub children: Vec<Child>,
    /// The programs of the other processes that the test has started.
    pub unmeasured: BTreeSet<String>,
}

pub struct TestProcess<'a> {
    pub tree: ProcessTree,
    test: &'a TestCheck,
    context: &'a Context<'a>,
    /// `None` until the process has handed in its ledger.
    pub traced: Option<TracedProcess>,
    pub output: Capture,
    /// How often the process has asked whether to go on.
    iterations: Iteration,
    pub last_ending: Ending,
    /// Whether its first blocks start with a pattern, against which a zero that is written shows.
    pub fills_blocks: bool,
    pub children: Children<'a>,
    /// What a scan has found while a thread was held where the command had asked.
    pub held: Option<Reach>,
    /// What one has found before each shutdown of a runtime with tasks of the code under test.
    pub at_shutdowns: Vec<Rc<Reach>>,
    looks: Looks,
}

impl<'a> TestProcess<'a> {
    pub fn start(
        test: &'a TestCheck,
        threading: Threading,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        // The first iteration has events, for its course and in case it is the only one.
        let options = TracerOptions { events: true, resources: true, ..TracerOptions::default() };
        let listener = LedgerListener::open(context, options)?;
        let (launch, harness, output) = (&test.binary.launch, test.binary.harness, Capture::new()?);
        let mode = match (harness, threading) {
            (Harness::Libtest, Threading::OneThread) => REPEAT_ON_ONE_THREAD,
            (Harness::Libtest, Threading::NewThreads) => REPEAT_ON_NEW_THREADS,
            (Harness::Mimic, _) => REPEAT_PAST_EXIT,
            (Harness::Other | Harness::Doctest, _) => REPEAT_OWN_HARNESS,
        };
        let mut command = launch.command();
        if harness != Harness::Doctest {
            // Capturing makes libtest itself keep a little of every iteration.
            command.args([&test.test_name, "--nocapture", "--exact"]);
        }
        if harness.is_like_libtest() {
            command.args(["--test-threads=1", "--color=never"]);
        }
        if test.is_ignored {
            command.arg("--ignored");
        }
        command
            .envs(NO_FILES)
            .env("LD_PRELOAD", listener.preload(launch.variable("LD_PRELOAD")))
            .env(REPEAT_VARIABLE.to_str()?, mode.to_str()?);
        if let Some(binary) = statics::binary(test, context.session.symbols) {
            let addresses = binary.shutdowns().iter().map(|address| format!("{address:x}"));
            command.env(DETOURS_VARIABLE.to_str()?, Vec::from_iter(addresses).join(","));
            if let Some(address) =
                binary.repeated_function().filter(|_| harness == Harness::Libtest)
            {
                command.env(REPEATED_FUNCTION_VARIABLE.to_str()?, format!("{address:x}"));
            }
        }
        let children = Children::new(listener.watch(folder_of_build(test))?, context);
        command.stdin(Stdio::null()).stdout(output.stdio()?).stderr(output.stdio()?);
        let tree = ProcessTree::start(&mut command, listener, Containment::Group)
            .with_context(|| format!("cannot start {}", launch.path().display()))?;
        Ok(Self {
            tree,
            test,
            context,
            traced: None,
            output,
            iterations: 0,
            last_ending: Ending::TimedOut(Duration::ZERO),
            fills_blocks: mode != REPEAT_ON_NEW_THREADS,
            children,
            held: None,
            at_shutdowns: Vec::new(),
            looks: Looks::default(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.tree.first.pid()
    }

    pub fn require_traced(&mut self) -> Result<&mut TracedProcess, MeasureError> {
        self.traced
            .as_mut()
            .ok_or_else(|| MeasureError::Untraced { program: self.test.binary.name.clone() })
    }

    /// Whether its latest iteration mostly waited, and not for a child or for a processor.
    pub fn mostly_sleeps(&self) -> bool {
        self.looks.asleep >= 2 + 3 * self.looks.awake && self.tree.arrivals == 0
    }

    /// Lets the next iteration run, and waits for its end. A `tracker` is given its events.
    pub fn iterate(
        &mut self,
        limit: Duration,
        tracker: Option<&mut Tracker<'a>>,
    ) -> Result<Ending, MeasureError> {
        if self.iterations > 0 {
            self.output.clear()?;
            self.reply(if tracker.is_some() { Reply::GoOnWithEvents } else { Reply::GoOn });
        }
        self.wait(limit, tracker)
    }

    /// Puts the blocks of the next iteration into another generation than those of the latest.
    pub fn next_generation(&mut self) -> Result<(), MeasureError> {
        let generation = self.iterations % GENERATIONS;
        handshake(self.require_traced()?).generation.store(generation, Relaxed);
        Ok(())
    }

    /// Ends a section, and waits for what the test does next.
    pub fn leave_section(&mut self, limit: Duration) -> Result<Ending, MeasureError> {
        self.reply(Reply::Stop);
        self.wait(limit, None)
    }

    /// Waits for the process to stop running, for up to `limit`.
    pub fn wait(
        &mut self,
        limit: Duration,
        mut tracker: Option<&mut Tracker<'a>>,
    ) -> Result<Ending, MeasureError> {
        (self.last_ending, self.looks) = (Ending::TimedOut(limit), Looks::default());
        let start = Instant::now();
        loop {
            interrupt::check()?;
            // This is read first, so that what the process did before it ended is sure to be seen.
            let status = self.tree.first.status();
            self.poll()?;
            let wakeups = self.traced.as_ref().map_or(0, exit::wakeups);
            if let Some(tracker) = &mut tracker {
                self.answer_hold(tracker)?;
            }
            if let Some(traced) = &mut self.traced {
                let has_asked = |traced: &TracedProcess| {
                    handshake(traced).ended.load(Acquire) == self.iterations + 1
                };
                let is_waiting = has_asked(traced);
                if let Some(tracker) = &mut tracker {
                    tracker.take_events(traced, status.is_some())?;
                }
                if let Some(status) = status {
                    self.last_ending = Ending::Exited(status);
                    break;
                } else if exit::is_waiting(traced) {
                    self.last_ending = Ending::WaitsAtExit;
                    break;
                } else if is_waiting {
                    self.last_ending = ending_of(handshake(traced));
                    self.iterations += 1;
                    break;
                }
                // A child that waits for the command cannot wake it.
                let pause = if self.children.are_watched() { TICK / 20 } else { TICK };
                exit::await_wakeup(traced, wakeups, pause);
                if has_asked(traced) {
                    continue;
                }
                self.output.trim_to_tail()?;
                self.look_for_sleep(start.elapsed());
            } else if let Some(status) = status {
                self.last_ending = Ending::Exited(status);
                break;
            } else {
                self.tree.pause();
            }
            if start.elapsed() >= limit {
                break;
            }
        }
        self.children.end_watch(&mut self.tree)?;
        Ok(self.last_ending)
    }

    /// Takes the look that a thread is held for, if one is, and lets it go on.
    fn answer_hold(&mut self, tracker: &mut Tracker<'a>) -> Result<(), MeasureError> {
        let Some(traced) = &mut self.traced else { return Ok(()) };
        let Some(cause) = events::hold_cause(&traced.heap.ledger) else { return Ok(()) };
        match cause {
            HoldCause::Asked => self.held = tracker.look(traced, Depth::TypesInTeardown)?,
            HoldCause::Shutdown => {
                let (context, test) = (self.context, self.test.test_name.as_str());
                if (SuspectFilter { tracker, context, test }).has_tasks(traced)? {
                    self.at_shutdowns.extend(tracker.look(traced, Depth::Types)?.map(Rc::new));
                }
            }
            HoldCause::Signal => {
                self.tree.poll()?;
                self.children.poll(&mut self.tree)?;
                self.children.measure_running(&mut self.tree)?;
            }
        }
        events::end_hold(&traced.heap.ledger);
        Ok(())
    }

    /// Looks whether the process is asleep. It does so ever more seldom, since a look asks each thread.
    fn look_for_sleep(&mut self, elapsed: Duration) {
        if elapsed < TICK * (self.looks.asleep + self.looks.awake).pow(2) / 4 {
            return;
        }
        if process::is_busy(self.pid()) {
            self.looks.awake += 1;
        } else {
            self.looks.asleep += 1;
        }
    }

    fn poll(&mut self) -> Result<(), MeasureError> {
        if self.traced.is_none() {
            self.traced = self.tree.receive_first()?;
            return Ok(());
        }
        self.tree.poll()?;
        self.children.poll(&mut self.tree)
    }

    fn reply(&self, reply: Reply) {
        if let Some(handshake) = self.traced.as_ref().map(handshake) {
            handshake.reply.store(reply as u32, Relaxed);
            handshake.answered.store(self.iterations, Release);
            let _ = futex::wake(&handshake.answered, futex::Flags::empty(), 1);
        }
    }

    /// Ends the process, and lets its exit handlers run if it is between iterations.
    pub fn stop(mut self) -> Result<Ended> {
        if let Ending::Returned(_) = self.last_ending {
            self.reply(Reply::Stop);
            self.tree.first.wait(EXIT_LIMIT)?;
        }
        self.tree.kill();
        self.tree.poll()?;
        self.children.note_ended(&mut self.tree);
        let launched = self.traced.iter().flat_map(|traced| traced.heap.ledger.launches());
        let launched = launched.map(|(_, program)| module_name(&program)).collect();
        let (children, unmeasured) = self.children.finish(launched);
        Ok(Ended { exit: self.tree.first.status().map(exit_code), children, unmeasured })
    }
}

/// Returns the folder that has a test's binary in `deps`, and the programs of its package.
fn folder_of_build(test: &TestCheck) -> PathBuf {
    let path = test.binary.launch.path();
    let path = path.canonicalize().unwrap_or(path);
    path.ancestors().nth(2).unwrap_or(&path).to_owned()
}

fn handshake(traced: &TracedProcess) -> &Handshake {
    &traced.heap.ledger.header().handshake
}

/// Reads where a process is that has asked whether to go on.
fn ending_of(handshake: &Handshake) -> Ending {
    match handshake.stage.load(Relaxed) {
        stage if stage == Stage::SectionBegins as u32 => Ending::SectionBegins,
        stage if stage == Stage::SectionIterated as u32 => Ending::SectionIterated,
        stage if stage == Stage::SectionAbandoned as u32 => Ending::SectionAbandoned,
        _ => Ending::Returned(handshake.status.load(Relaxed) as i32),
    }
}
