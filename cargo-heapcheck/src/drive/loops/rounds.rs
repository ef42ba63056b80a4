//! Repeats a loop's step, measuring after each, until the judge has an answer for every process.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Mishap;
use super::roles::{Role, Roles};
use super::server::Work;
use super::settle::Settler;
use super::stage::Stage;
use crate::drive::iterations::{MOST_GAINED, MOST_SAMPLES};
use crate::judge::growth::{self, Deadline, Schedule};
use crate::judge::parts::GrowthByGroup;
use crate::model::exit::describe_end;
use crate::model::snapshot::{FIRST_SNAPSHOT, LAST_SNAPSHOT};
use crate::model::units::{Iteration, count, grouped};

/// Of the iterations beyond those asked for, one in this many settles at full length.
const UNHURRIED: Iteration = 8;

pub struct Rounds<'s, 'a> {
    pub stage: &'s mut Stage<'a>,
    /// Told of each step.
    progress: &'s dyn Fn(),
    settler: Settler,
    /// Those after the warm-up.
    pub iterations: Iteration,
    steps: u64,
    pub notes: Vec<String>,
}

pub struct Conclusion {
    /// By role.
    pub rulings: BTreeMap<String, GrowthByGroup>,
    pub deadline: Deadline,
    pub judged: Iteration,
}

impl<'s, 'a> Rounds<'s, 'a> {
    pub fn new(stage: &'s mut Stage<'a>, progress: &'s dyn Fn()) -> Self {
        let settler = Settler::new(&stage.plan.spec.settle);
        Self { stage, progress, settler, iterations: 0, steps: 0, notes: Vec::new() }
    }

    pub fn roles(&mut self) -> impl Iterator<Item = &mut Role<'a>> {
        self.stage
            .servers
            .iter_mut()
            .flat_map(|server| &mut server.roles)
            .flat_map(|roles| &mut roles.all)
    }

    pub fn conclude(&mut self) -> Result<Conclusion, Mishap> {
        let (spec, most) = (&self.stage.plan.spec, self.stage.plan.settings.max_iterations);
        self.settler.wait_for_quiet(self.stage, false)?;
        let activity = self.stage.activity()?;
        for _ in 0..spec.warmup {
            self.step(false)?;
        }
        for server in &mut self.stage.servers {
            self.notes.extend(server.assign_roles()?);
        }
        self.record()?;
        self.stage.snapshot(FIRST_SNAPSHOT);
        let asked = spec.iterations.min(most);
        self.run(asked.saturating_sub(MOST_SAMPLES as Iteration))?;
        self.sample(asked)?;
        let conclusion = self.extend()?;
        // The figures must be those of the state that was judged.
        if self.iterations > asked
            && conclusion.deadline != Deadline::Exhausted
            && self.roles().any(|role| !role.samples.is_empty())
        {
            self.sample(most.min(self.iterations + MOST_SAMPLES as Iteration))?;
        }
        self.stage.snapshot(LAST_SNAPSHOT);
        self.validate()?;
        self.each(Roles::explain)?;
        if conclusion.rulings.values().any(|ruling| !ruling.growing().sites.is_empty()) {
            self.each(Roles::scan)?;
        }
        if self.stage.activity()? == activity
            && !conclusion.rulings.values().any(GrowthByGroup::has_growing_resource)
        {
            self.notes.push(
                "no process allocated in any step: they may need no heap for it, or the step may not reach them".to_owned(),
            );
        }
        Ok(conclusion)
    }

    fn run(&mut self, until: Iteration) -> Result<(), Mishap> {
        (self.iterations..until).try_for_each(|_| self.iterate(false))
    }

    fn sample(&mut self, until: Iteration) -> Result<(), Mishap> {
        if self.iterations < until && self.roles().any(|role| role.gauge.terms.need_samples()) {
            self.each(Roles::inform_rules)?;
            self.each(Roles::begin_sampling)?;
        }
        self.run(until)?;
        self.stage
            .servers
            .iter_mut()
            .flat_map(|it| &mut it.roles)
            .for_each(|roles| roles.is_sampling = false);
        Ok(())
    }

    /// Goes on while the verdict is open.
    fn extend(&mut self) -> Result<Conclusion, Mishap> {
        let (start, asked, settings) = (Instant::now(), self.iterations, &self.stage.plan.settings);
        loop {
            let deadline = if self.has_gained_too_much() {
                Deadline::Exhausted
            } else if self.iterations >= settings.max_iterations || start.elapsed() >= settings.time
            {
                Deadline::Reached
            } else {
                Deadline::Ahead
            };
            let is_checkpoint = growth::is_checkpoint(self.iterations + 1);
            if deadline != Deadline::Ahead || self.iterations == asked || is_checkpoint {
                if !is_checkpoint {
                    self.each(Roles::watch_contents)?;
                }
                self.each(Roles::inform_rules)?;
                let schedule = Schedule::for_loop(self.iterations + 1);
                let ruling =
                    |role: &mut Role| (role.name.clone(), role.gauge.ruling(schedule, deadline));
                let rulings = BTreeMap::from_iter(self.roles().map(ruling));
                if !GrowthByGroup::any_is_open(rulings.values(), true) {
                    return Ok(Conclusion { rulings, deadline, judged: self.iterations });
                }
            }
            self.iterate(!self.iterations.is_multiple_of(UNHURRIED))?;
        }
    }

    fn has_gained_too_much(&mut self) -> bool {
        let gain = |role: &mut Role| role.gauge.history.gained();
        self.iterations >= 4 && self.roles().map(gain).sum::<i64>() > MOST_GAINED
    }

    fn iterate(&mut self, may_hurry: bool) -> Result<(), Mishap> {
        // What is asked for always runs, unless it would take the machine down.
        if self.has_gained_too_much() {
            return Ok(());
        }
        self.step(may_hurry)?;
        self.iterations += 1;
        self.record()?;
        if growth::is_checkpoint(self.iterations + 1) {
            self.each(Roles::watch_contents)?;
        }
        Ok(())
    }

    fn step(&mut self, may_hurry: bool) -> Result<(), Mishap> {
        self.steps += 1;
        self.stage.set_iteration(self.steps);
        let (step, limit) = (&self.stage.plan.spec.step, self.stage.plan.settings.timeout);
        let (end, help) = match self.stage.run(step, limit)? {
            Some(status) if status.success() => {
                (self.progress)();
                return self.settler.settle(self.stage, may_hurry);
            }
            Some(status) => (
                describe_end(status),
                "it must succeed every time, and the processes must be ready for it",
            ),
            None => (
                format!("did not end within {}", humantime::format_duration(limit)),
                "if it is slow and not hung, raise `timeout`",
            ),
        };
        let output = self.stage.output();
        // A process that has died is the better explanation.
        self.settler.wait_for_quiet(self.stage, false)?;
        self.stage.servers.iter_mut().try_for_each(|server| server.look())?;
        let reason = format!("the step {end} in iteration {}", grouped(self.steps as i64));
        Err(Mishap { output, ..Mishap::new(reason, help) })
    }

    fn record(&mut self) -> Result<(), Mishap> {
        self.stage.servers.iter_mut().try_for_each(|server| server.look())?;
        self.each(Roles::record)
    }

    pub fn each(&mut self, work: Work<'a>) -> Result<(), Mishap> {
        self.stage.servers.iter_mut().try_for_each(|server| server.measure(work))
    }

    /// Fails unless every process was there and was traced to the end.
    fn validate(&mut self) -> Result<(), Mishap> {
        for server in &mut self.stage.servers {
            server.require_traced()?;
            let mut roles = server.roles.iter().flat_map(|roles| &roles.all);
            if let Some((name, (pid, exit))) =
                roles.find_map(|role| Some((role.name.clone(), role.loss()?)))
            {
                return Err(server.death(&name, pid, exit));
            }
        }
        let casualties = self.roles().filter(|role| !role.casualties.is_empty()).map(|role| {
            format!(
                "{} of `{}` crashed or were killed, and what they held went with them",
                count(role.casualties.len(), "process"),
                role.name
            )
        });
        let casualties = Vec::from_iter(casualties);
        self.notes.extend(casualties);
        let retired = self.roles().filter(|role| role.retired_gaining > 0).map(|role| {
            format!(
                "{} of `{}` gained memory and then ended, so a leak of theirs would not be seen",
                count(role.retired_gaining, "process"),
                role.name
            )
        });
        let retired = Vec::from_iter(retired);
        self.notes.extend(retired);
        if self.settler.in_vain as u64 * 2 > self.steps {
            self.notes.push(format!("it had not settled at {} of {}, so a small leak could hide in the noise; see `settle`", self.settler.in_vain, count(self.steps as usize, "sample")));
        }
        Ok(())
    }
}
