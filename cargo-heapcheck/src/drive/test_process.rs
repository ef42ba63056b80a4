//! One process that runs one test, an iteration at a time.

use std::collections::BTreeSet;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heapcheck_tracer::ledger::{Reader, Reply, Stage};
use heapcheck_tracer::protocol::{
    REPEAT_ON_NEW_THREADS, REPEAT_ON_ONE_THREAD, REPEAT_OWN_HARNESS, REPEAT_PAST_EXIT,
    REPEAT_VARIABLE,
};
use rustix::thread::futex;

use super::bench::Bench;
use super::exits;
use super::family::Family;
use super::gauge::Gauge;
use super::inbox::Inbox;
use crate::model::error::MeasureError;
use crate::model::exit::exit_code;
use crate::model::harness::Harness;
use crate::model::units::Iteration;
use crate::observe::heap::Heap;
use crate::observe::sites::CallTree;
use crate::observe::symbols::module_name;
use crate::os::capture::Capture;
use crate::os::interrupt::{self, TICK};
use crate::os::process;
use crate::plan::tests::Test;

/// How long exit handlers may take after the last iteration.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// A test that fails on a later iteration must not leave pending snapshots or regression files in
/// the user's tree.
const NO_FILES: [(&str, &str); 3] = [
    ("INSTA_UPDATE", "no"),
    ("INSTA_FORCE_PASS", "0"),
    ("PROPTEST_DISABLE_FAILURE_PERSISTENCE", "1"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threading {
    /// Every iteration on the main thread, which shows thread-locals that grow.
    OneThread,
    /// Each on a new thread, as under `cargo test`.
    NewThreads,
}

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// `main` returned this, and the process waits for a reply.
    Returned(i32),
    /// The library's `iterate` has begun, has ended an iteration, or was left in the middle of one.
    /// The process waits for a reply.
    SectionBegins,
    SectionIterated,
    SectionAbandoned,
    /// The test has called `exit(0)` in its first iteration. The process waits to be seen off.
    Leaving,
    Exited(ExitStatus),
    TimedOut(Duration),
}

pub struct TestProcess {
    family: Family,
    /// `None` until the process has handed in its ledger.
    pub heap: Option<Heap>,
    pub stacks: CallTree,
    pub output: Capture,
    /// How often the process has asked whether to go on.
    iterations: Iteration,
    pub last_ending: Ending,
    /// Whether its first blocks start with a pattern, against which a zero that is written shows.
    pub fills_blocks: bool,
    /// The programs of the processes that the test has started.
    children: BTreeSet<String>,
    /// How often the latest iteration was found asleep, and how often awake.
    looks: [u32; 2],
}

impl TestProcess {
    pub fn start(test: &Test, threading: Threading, bench: &Bench, gauge: &Gauge) -> Result<Self> {
        // The first iteration may turn out to be the only one.
        let feed = (bench.sink_for_check)(&test.full_name, Some(test.harness));
        let inbox = Inbox::open(bench.scratch, gauge.terms.orders(), feed)?;
        let (launch, output) = (&test.binary.launch, Capture::new()?);
        let mode = match (test.harness, threading) {
            (Harness::Libtest, Threading::OneThread) => REPEAT_ON_ONE_THREAD,
            (Harness::Libtest, Threading::NewThreads) => REPEAT_ON_NEW_THREADS,
            (Harness::Mimic, _) => REPEAT_PAST_EXIT,
            (Harness::Other, _) => REPEAT_OWN_HARNESS,
        };
        let mut command = launch.command();
        // Capturing makes libtest itself keep a little of every iteration.
        command.args([&test.name, "--nocapture", "--exact"]);
        command.args(
            ["--test-threads=1", "--color=never"].iter().filter(|_| test.harness != Harness::Other),
        );
        command.args(test.ignored.then_some("--ignored")).envs(NO_FILES);
        command
            .env("LD_PRELOAD", inbox.preload(launch.variable("LD_PRELOAD")))
            .env(REPEAT_VARIABLE.to_str()?, mode.to_str()?);
        command.stdin(Stdio::null()).stdout(output.stdio()?).stderr(output.stdio()?);
        let family = Family::start_group(&mut command, inbox)
            .with_context(|| format!("cannot start {}", launch.path().display()))?;
        Ok(Self {
            family,
            heap: None,
            stacks: gauge.stacks.clone(),
            output,
            iterations: 0,
            last_ending: Ending::TimedOut(Duration::ZERO),
            fills_blocks: mode != REPEAT_ON_NEW_THREADS,
            children: BTreeSet::new(),
            looks: [0; 2],
        })
    }

    pub fn pid(&self) -> u32 {
        self.family.first.pid()
    }

    /// Whether its latest iteration mostly waited, and not for a child or for a processor.
    pub fn mostly_sleeps(&self) -> bool {
        let [asleep, awake] = self.looks;
        asleep >= 2 + 3 * awake && self.family.arrivals == 0
    }

    /// Lets the next iteration run, and waits for its end. A `follower` gets its events.
    pub fn iterate(
        &mut self,
        limit: Duration,
        follower: Option<&mut Gauge>,
    ) -> Result<Ending, MeasureError> {
        if self.iterations > 0 {
            self.output.clear()?;
            self.reply(if follower.is_some() { Reply::GoOnWithEvents } else { Reply::GoOn });
        }
        self.wait(limit, follower)
    }

    /// Ends a section, and waits for what the test does next.
    pub fn leave_section(&mut self, limit: Duration) -> Result<Ending, MeasureError> {
        self.reply(Reply::Stop);
        self.wait(limit, None)
    }

    pub fn wait(
        &mut self,
        limit: Duration,
        follower: Option<&mut Gauge>,
    ) -> Result<Ending, MeasureError> {
        (self.last_ending, self.looks) = (Ending::TimedOut(limit), [0; 2]);
        self.last_ending = self.next_ending(limit, follower)?;
        Ok(self.last_ending)
    }

    fn next_ending(
        &mut self,
        limit: Duration,
        mut follower: Option<&mut Gauge>,
    ) -> Result<Ending, MeasureError> {
        let start = Instant::now();
        loop {
            interrupt::check()?;
            // Read first: what the process did before it ended is then sure to be seen.
            let status = self.family.first.status();
            self.tend()?;
            match (&mut self.heap, status) {
                (Some(heap), _) => {
                    let handshake = &heap.ledger.header().handshake;
                    let bell = handshake.wakeup_futex.load(Acquire);
                    let has_returned = handshake.ended.load(Acquire) == self.iterations + 1;
                    if let Some(gauge) = &mut follower {
                        gauge.follow(heap, status.is_some())?;
                    }
                    let handshake = &heap.ledger.header().handshake;
                    if let Some(status) = status {
                        return Ok(Ending::Exited(status));
                    } else if exits::is_waiting(&heap.ledger) {
                        return Ok(Ending::Leaving);
                    } else if has_returned {
                        self.iterations += 1;
                        return Ok(match handshake.stage.load(Relaxed) {
                            stage if stage == Stage::SectionBegins as u32 => Ending::SectionBegins,
                            stage if stage == Stage::SectionIterated as u32 => {
                                Ending::SectionIterated
                            }
                            stage if stage == Stage::SectionAbandoned as u32 => {
                                Ending::SectionAbandoned
                            }
                            _ => Ending::Returned(handshake.status.load(Relaxed) as i32),
                        });
                    }
                    exits::listen(&heap.ledger, bell, TICK);
                    if handshake.ended.load(Acquire) == self.iterations + 1 {
                        continue;
                    }
                    self.output.shed()?;
                    // Ever more seldom, since a look asks each thread.
                    if start.elapsed() >= TICK * self.looks.iter().sum::<u32>().pow(2) / 4 {
                        self.looks[usize::from(process::is_busy(self.pid()))] += 1;
                    }
                }
                (None, Some(status)) => return Ok(Ending::Exited(status)),
                (None, None) => self.family.pause(),
            }
            if start.elapsed() >= limit {
                return Ok(Ending::TimedOut(limit));
            }
        }
    }

    fn tend(&mut self) -> Result<()> {
        if self.heap.is_none() {
            self.heap = self.family.receive_first()?.map(|ledger| Heap::new(ledger, &self.stacks));
            return Ok(());
        }
        self.family.tend()?;
        self.family.running().for_each(|child| child.heap.ledger.decline_events(Reader::Judge));
        let ended = self.family.take_ended().into_iter().filter(|image| !image.was_replaced);
        self.children.extend(ended.map(|image| module_name(&image.heap.ledger.program())));
        Ok(())
    }

    fn reply(&self, reply: Reply) {
        if let Some(heap) = &self.heap {
            let handshake = &heap.ledger.header().handshake;
            handshake.reply.store(reply as u32, Relaxed);
            handshake.answered.store(self.iterations, Release);
            let _ = futex::wake(&handshake.answered, futex::Flags::empty(), 1);
        }
    }

    /// Ends the process, letting its exit handlers run if it is between iterations. Gives its exit
    /// status, and the programs that it started.
    pub fn stop(mut self) -> Result<(Option<i32>, BTreeSet<String>)> {
        if let Ending::Returned(_) = self.last_ending {
            self.reply(Reply::Stop);
            self.family.first.wait(EXIT_LIMIT)?;
        }
        self.family.kill();
        self.tend()?;
        let launched = self.heap.iter().flat_map(|heap| heap.ledger.launches());
        self.children.extend(launched.map(|(_, program)| module_name(&program)));
        Ok((self.family.first.status().map(exit_code), std::mem::take(&mut self.children)))
    }
}
