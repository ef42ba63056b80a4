//! Repeats a loop's step, measuring after each, until the judge needs no more for any process.

use std::time::{Duration, Instant};

use super::environment::LoopEnvironment;
use super::roles::Role;
use super::settle::{Pace, Settler};
use crate::drive::process_tree::TracedProcess;
use crate::drive::session::Event;
use crate::drive::tracker::Watch;
use crate::judge::progress::{self, MOST_SAMPLES, Outlook, Spent};
use crate::model::error::MeasureError;
use crate::model::measurement::{Deadline, IterationCost, Unmeasured};
use crate::model::note::Note;
use crate::model::snapshot::{FIRST_SNAPSHOT, LAST_SNAPSHOT};
use crate::model::units::Iteration;
use crate::observe::scan::Depth;

/// Of the iterations beyond those asked for, one in this many settles at full length.
const UNHURRIED: Iteration = 8;

pub struct LoopRunner<'r, 'a> {
    environment: &'r mut LoopEnvironment<'a>,
    settler: Settler,
    /// The steps after the warm-up.
    pub iterations: Iteration,
    /// All steps.
    steps: u64,
    /// Whether the judge's latest answer has shown steady growth, which only many steps can prove.
    is_steady: bool,
    pub notes: Vec<Note>,
}

impl<'r, 'a> LoopRunner<'r, 'a> {
    pub fn new(environment: &'r mut LoopEnvironment<'a>) -> Self {
        let settler = Settler::new(&environment.check.spec.settle);
        Self { environment, settler, iterations: 0, steps: 0, is_steady: false, notes: Vec::new() }
    }

    /// Runs all steps, and returns how many iterations the verdict on growth rests on.
    pub fn run(&mut self) -> Result<Iteration, Unmeasured> {
        let check = self.environment.check;
        self.settler.wait_for_quiet(self.environment, Pace::Full)?;
        let activity = self.environment.activity()?;
        for _ in 0..check.spec.warmup {
            self.step(Pace::Full)?;
        }
        for server in &mut self.environment.servers {
            self.notes.extend(server.assign_roles()?);
        }
        self.record()?;
        self.environment.snapshot(FIRST_SNAPSHOT);

        let (most, samples) = (check.settings.max_iterations, MOST_SAMPLES as Iteration);
        let asked = check.spec.iterations.min(most);
        self.iterate_until(asked.saturating_sub(samples))?;
        self.sample_until(asked)?;
        let outlooks = self.extend()?;
        let judged = self.iterations;
        if outlooks.iter().any(|outlook| outlook.deadline == Deadline::Exhausted) {
            self.clear_samples();
        } else if judged > asked
            && self.roles().any(|role| !role.tracker.measurement.samples.is_empty())
        {
            // The figures must be those of the state that was judged.
            self.sample_until(most.min(judged + samples))?;
        }
        self.environment.snapshot(LAST_SNAPSHOT);

        self.validate()?;
        self.each_role(|role, members| role.tracker.measure_resident(members))?;
        self.each_process(|role, process| role.tracker.describe_resources(process))?;
        if outlooks.iter().any(Outlook::has_growing_blocks) {
            let is_suspect = outlooks.iter().any(Outlook::has_suspect_blocks);
            self.scan(if is_suspect { Depth::Types } else { Depth::Words })?;
        }
        self.scan_for_slack()?;
        if self.environment.activity()? == activity
            && !outlooks.iter().any(Outlook::has_growing_resource)
        {
            self.notes.push(Note::NothingAllocated);
        }
        self.each_process(|role, process| role.tracker.list_allocating_sites(process))?;
        Ok(judged)
    }

    fn roles(&mut self) -> impl Iterator<Item = &mut Role<'a>> {
        let declared = self.environment.servers.iter_mut().flat_map(|server| &mut server.roles);
        declared.flat_map(|roles| &mut roles.all)
    }

    /// Does `work` for each role, with its processes that are running.
    fn each_role(
        &mut self,
        mut work: impl FnMut(&mut Role<'a>, Vec<&mut TracedProcess>) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        self.environment.servers.iter_mut().try_for_each(|server| server.each_role(&mut work))
    }

    fn each_process(
        &mut self,
        mut work: impl FnMut(&mut Role<'a>, &mut TracedProcess) -> Result<(), MeasureError>,
    ) -> Result<(), MeasureError> {
        self.each_role(|role, members| {
            members.into_iter().try_for_each(|process| work(role, process))
        })
    }

    fn iterate_until(&mut self, until: Iteration) -> Result<(), Unmeasured> {
        for _ in self.iterations..until {
            if progress::is_checkpoint(self.iterations + 1) {
                self.outlooks(Deadline::Ahead);
            }
            self.iterate(self.pace(Pace::Full))?;
        }
        Ok(())
    }

    /// Returns the pace of the next iteration. One that is judged settles in full.
    fn pace(&self, usual: Pace) -> Pace {
        if progress::is_checkpoint(self.iterations + 2) {
            Pace::Full
        } else if self.is_steady {
            Pace::Hurried
        } else {
            usual
        }
    }

    /// Asks the judge what the iterations so far show of each role.
    fn outlooks(&mut self, deadline: Deadline) -> Vec<Outlook> {
        let outlooks = Vec::from_iter(
            self.roles().map(|role| role.tracker.outlook(deadline, IterationCost::Loop)),
        );
        self.is_steady = outlooks.iter().any(Outlook::is_steady);
        outlooks
    }

    /// Iterates, and takes the figures of each iteration in place of any before, if any are needed.
    fn sample_until(&mut self, until: Iteration) -> Result<(), Unmeasured> {
        if self.iterations >= until || !self.roles().any(|role| role.tracker.needs_samples()) {
            return self.iterate_until(until);
        }
        self.inspect_for_rules()?;
        self.clear_samples();
        self.environment.servers.iter_mut().try_for_each(|server| server.begin_sampling())?;
        for _ in self.iterations..until {
            self.iterate(Pace::Full)?;
        }
        for roles in self.environment.servers.iter_mut().flat_map(|server| &mut server.roles) {
            roles.is_sampling = false;
        }
        Ok(())
    }

    fn clear_samples(&mut self) {
        for role in self.roles() {
            role.tracker.measurement.samples.clear();
        }
    }

    /// Goes on for as long as the judge asks, and returns its last answer for each role.
    fn extend(&mut self) -> Result<Vec<Outlook>, Unmeasured> {
        let (start, asked, policy) =
            (Instant::now(), self.iterations, self.environment.context.policy);
        let mut worth_running_to = None;
        loop {
            let deadline = self.spent(start.elapsed(), worth_running_to).deadline(policy);
            let is_checkpoint = progress::is_checkpoint(self.iterations + 1);
            if deadline != Deadline::Ahead || self.iterations == asked || is_checkpoint {
                if !is_checkpoint {
                    self.look_at_contents()?;
                }
                self.inspect_for_rules()?;
                // Blocks that are lost need no more time to tell them from a cache.
                if matches!(deadline, Deadline::OutOfTime(_)) && !policy.needs_reach() {
                    self.scan(Depth::Words)?;
                }
                let outlooks = self.outlooks(deadline);
                worth_running_to = outlooks.iter().filter_map(Outlook::worth_running_to).max();
                if !progress::goes_on(&outlooks) {
                    for (role, outlook) in self.roles().zip(&outlooks) {
                        role.tracker.stop_at(outlook);
                    }
                    return Ok(outlooks);
                }
            }
            let is_unhurried = self.iterations.is_multiple_of(UNHURRIED);
            self.iterate(self.pace(if is_unhurried { Pace::Full } else { Pace::Learnt }))?;
        }
    }

    fn spent(&mut self, time: Duration, worth_running_to: Option<Iteration>) -> Spent {
        let gained = self.roles().map(|role| role.tracker.history().gained()).sum();
        Spent { iterations: self.iterations, time, gained, worth_running_to }
    }

    fn iterate(&mut self, pace: Pace) -> Result<(), Unmeasured> {
        // What is asked for always runs, unless it would take the machine down.
        if self.spent(Duration::ZERO, None).has_gained_too_much(self.environment.context.policy) {
            return Ok(());
        }
        self.step(pace)?;
        self.iterations += 1;
        self.record()?;
        if progress::is_checkpoint(self.iterations + 1) {
            self.look_at_contents()?;
        }
        Ok(())
    }

    fn step(&mut self, pace: Pace) -> Result<(), Unmeasured> {
        self.steps += 1;
        self.environment.set_iteration(self.steps);
        let (check, step) = (self.environment.check, self.steps);
        let (limit, start) = (check.settings.timeout, Instant::now());
        let error = match self.environment.run(&check.spec.step, limit)? {
            Some(status) if status.success() => {
                (self.environment.context.notify)(Event::Step);
                return self.settler.settle(self.environment, pace, start);
            }
            Some(status) => MeasureError::StepFailed { status, step },
            None => MeasureError::StepTimedOut { limit, step },
        };
        let output = self.environment.output();
        // A process that has died is the better explanation.
        self.settler.wait_for_quiet(self.environment, Pace::Full)?;
        self.environment.servers.iter_mut().try_for_each(|server| server.reap())?;
        Err(Unmeasured { error, output })
    }

    fn record(&mut self) -> Result<(), Unmeasured> {
        self.environment.servers.iter_mut().try_for_each(|server| server.reap())?;
        Ok(self.environment.servers.iter_mut().try_for_each(|server| server.end_iteration())?)
    }

    fn look_at_contents(&mut self) -> Result<(), MeasureError> {
        self.each_role(|role, members| {
            role.tracker.look_at_contents(members, Watch::Gaining).map(drop)
        })
    }

    /// Scans the processes of each role that has gained.
    fn scan(&mut self, depth: Depth) -> Result<(), MeasureError> {
        self.each_role(|role, members| {
            let history = role.tracker.history();
            let has_gained = history.sites.keys().any(|&site| history.has_gained(site));
            if has_gained || !history.filling().is_empty() {
                role.tracker.scan(members, depth)
            } else {
                Ok(())
            }
        })
    }

    /// Scans the processes of each role that has a large block, to see how much of that is in use.
    fn scan_for_slack(&mut self) -> Result<(), MeasureError> {
        self.each_role(|role, members| {
            let has_large = role.tracker.has_large_block();
            let reach = role.tracker.observed().reach.as_ref();
            if has_large && reach.is_none_or(|reach| reach.used.is_empty()) {
                role.tracker.scan(members, Depth::Types)?;
            }
            Ok(())
        })
    }

    /// Looks into the processes as far as the rules need that.
    fn inspect_for_rules(&mut self) -> Result<(), MeasureError> {
        let policy = self.environment.context.policy;
        if policy.needs_classes() {
            self.each_process(|role, process| role.tracker.find_classes(process))?;
        }
        if policy.needs_reach() { self.scan(Depth::Words) } else { Ok(()) }
    }

    /// Fails unless every process was there and was traced to the end, and notes what was missed.
    fn validate(&mut self) -> Result<(), Unmeasured> {
        for server in &mut self.environment.servers {
            server.require_traced()?;
            server.require_replaced()?;
        }
        let (mut crashed, mut ended) = (Vec::new(), Vec::new());
        for role in self.roles() {
            if !role.crashes.is_empty() {
                crashed.push(Note::WorkersCrashed {
                    role: role.name().to_owned(),
                    count: role.crashes.len(),
                });
            }
            if role.ended_while_gaining > 0 {
                ended.push(Note::WorkersEndedWhileGaining {
                    role: role.name().to_owned(),
                    count: role.ended_while_gaining,
                });
            }
        }
        self.notes.extend(crashed.into_iter().chain(ended));
        if self.settler.timeouts as u64 * 2 > self.steps {
            self.notes.push(Note::Unsettled { samples: self.settler.timeouts, steps: self.steps });
        }
        Ok(())
    }
}
