//! Builds measurements, and judges them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::judge::rules::{AllowEntry, Imports, Rules};
use crate::judge::{self, Assessment, Policy};
use crate::model::budget::Budget;
use crate::model::failure::{Ending, TestFailure};
use crate::model::harness::Harness;
use crate::model::history::History;
use crate::model::measurement::{
    Body, Checkpoint, Deadline, IterationCost, LoopMeasurement, Measurement, ProcessMeasurement,
    Repeated, Repetition, RoleMeasurement, StopReason, TestMeasurement,
};
use crate::model::outcome::Outcome;
use crate::model::reach::Loss;
use crate::model::rules::RuleUsage;
use crate::model::sample::{Group, Sample};
use crate::model::settings::Settings;
use crate::model::stack::Stack;
use crate::model::stack::tests::stack;
use crate::model::units::{Amount, Figure, Iteration, SiteId};
use crate::model::verdict::Kind;

pub const SESSIONS: SiteId = SiteId(0);
pub const SOCKETS: SiteId = SiteId(1);

/// So many iterations prove a steady leak.
pub const PROOF: Iteration = 2048;

pub const OUT_OF_TIME: Deadline = Deadline::OutOfTime(Duration::from_secs(30));

pub fn stacks() -> BTreeMap<SiteId, Stack> {
    let through = |frame| stack(&[frame, "app::tests::works@src/lib.rs:40"]);
    [
        (SESSIONS, through("app::log_in@src/lib.rs:21")),
        (SOCKETS, through("app::connect@src/net.rs:7")),
    ]
    .into()
}

/// A process of `iterations`, in each of which `SESSIONS` gains a block of `bytes`, if that is not 0.
pub fn process(name: &str, iterations: Iteration, bytes: u64) -> ProcessMeasurement {
    let mut process = ProcessMeasurement { name: name.to_owned(), pid: 7, ..Default::default() };
    for _ in 0..iterations {
        process.observed.history.record((bytes > 0).then_some((SESSIONS, Amount::block(bytes))));
    }
    process
}

impl ProcessMeasurement {
    /// `SOCKETS` opens one descriptor in each iteration.
    pub fn leaking_descriptors(mut self) -> Self {
        let mut history = History::default();
        for _ in 0..self.observed.history.iterations {
            history.record([(SOCKETS, Amount { bytes: 1, blocks: 0 })]);
        }
        self.observed.resources.insert("fds".into(), history);
        self
    }

    pub fn with_budget(mut self, figure: Figure, limit: u64) -> Self {
        self.budgets.insert(figure, Budget { limit, set_at: "heapcheck.toml:3".to_owned() });
        self
    }

    /// Adds a sample for each value, all of which `SESSIONS` has allocated.
    pub fn allocating(mut self, values: &[f64]) -> Self {
        let line = judge::baseline::line_name(None, &stacks()[&SESSIONS], "void*");
        let groups = [Group::Whole, Group::Line(line.into())];
        for &value in values {
            let mut sample = Sample::default();
            sample.add(&groups, Figure::Allocated, SESSIONS, value);
            self.samples.push(sample);
        }
        self
    }

    pub fn stopped(self, deadline: Deadline) -> Self {
        self.stopped_at(deadline, IterationCost::Test { fastest: Duration::from_micros(100) })
    }

    fn stopped_at(self, deadline: Deadline, cost: IterationCost) -> Self {
        Self {
            checkpoint: Some(Checkpoint { observed: self.observed.clone(), deadline, cost }),
            ..self
        }
    }
}

pub fn loss(bytes: u64) -> Loss {
    let sites = [(SESSIONS, Amount::block(bytes))].into();
    Loss { retainer: SESSIONS, sites, cycle: Vec::new(), overcounted: Vec::new() }
}

pub fn failure(iteration: Iteration, output: &str) -> TestFailure {
    let output = format!("{output}\ntest result: FAILED. 0 passed; 1 failed; 0 ignored;");
    TestFailure { ending: Ending::Returned(101), iteration, output }
}

pub fn repetition(process: ProcessMeasurement, stop: StopReason) -> Repetition {
    let judged = process.observed.history.iterations;
    let is_warm = matches!(stop, StopReason::Decided);
    Repetition {
        process,
        stop,
        judged,
        is_warm,
        first_losses: None,
        suspects: Default::default(),
        children: Vec::new(),
        failed_call: None,
        notes: Vec::new(),
    }
}

pub fn decided(process: ProcessMeasurement, deadline: Deadline) -> Repetition {
    repetition(process.stopped(deadline), StopReason::Decided)
}

pub fn measurement(kind: Kind, body: Body) -> Measurement {
    Measurement { name: "app tests::works".to_owned(), kind, body, notes: Vec::new() }
}

fn repeated(repeated: Repeated) -> Measurement {
    let test = TestMeasurement {
        binary_name: "app".to_owned(),
        test_name: "tests::works".to_owned(),
        harness: Harness::Libtest,
        repeated,
        children: Vec::new(),
        needs_new_threads: false,
        reset_statics: Vec::new(),
    };
    measurement(Kind::Test, Body::Test(test))
}

pub fn test(repetition: Repetition) -> Measurement {
    repeated(Repeated::Whole(Box::new(repetition)))
}

pub fn sections(
    sections: Vec<Repetition>,
    overlaps: u32,
    failure: Option<TestFailure>,
) -> Measurement {
    repeated(Repeated::Sections { sections, overlaps, failure, is_last_unfinished: false })
}

pub fn repro_loop(processes: Vec<ProcessMeasurement>, deadline: Deadline) -> LoopMeasurement {
    let iterations = processes[0].observed.history.iterations - 1;
    let role = |process: ProcessMeasurement| RoleMeasurement {
        is_wrapper: process.name.ends_with("/sh"),
        process: process.stopped_at(deadline, IterationCost::Loop),
    };
    LoopMeasurement {
        watched: None,
        roles: processes.into_iter().map(role).collect(),
        iterations,
        judged: iterations,
        idle: None,
    }
}

/// What a check is held to.
#[derive(Default)]
pub struct Given {
    pub settings: Settings,
    pub rules: Rules,
}

impl Given {
    pub fn allowing(function: &str) -> Self {
        let entry = AllowEntry {
            stack: vec![function.to_owned()],
            type_name: None,
            reason: "a cache".to_owned(),
            place: "heapcheck.toml:9".to_owned(),
        };
        Self { rules: Rules::new(Vec::new(), vec![entry], Imports::default()), ..Self::default() }
    }

    pub fn policy(&self) -> Policy<'_> {
        Policy {
            rules: &self.rules,
            settings: &self.settings,
            has_baseline: self.settings.baseline,
            memory: u64::MAX,
            tries_every_rule: true,
            used_before: RuleUsage::default(),
        }
    }

    pub fn assess(&self, measurement: &Measurement) -> Assessment {
        judge::check(measurement, &self.policy(), &stacks())
    }

    pub fn conclude(&self, assessment: Assessment) -> Outcome {
        assessment.conclude(&self.settings.deny)
    }

    pub fn judge(&self, measurement: &Measurement) -> Outcome {
        self.conclude(self.assess(measurement))
    }

    /// Returns the outcome in words.
    pub fn says(&self, measurement: &Measurement) -> String {
        words(self.judge(measurement))
    }
}

/// Returns the outcome of a measurement with default settings, in words.
pub fn says(measurement: &Measurement) -> String {
    Given::default().says(measurement)
}

/// Returns the verdict with its reason, and a line for each other finding, each note and the help.
pub fn words(outcome: Outcome) -> String {
    let check = crate::report::check(outcome);
    let cause = check.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    let mut lines = vec![format!("{:?}{cause}: {}", check.verdict, check.reason)];
    let others = check.findings.iter().filter(|finding| finding.message != check.reason);
    lines.extend(others.map(|finding| format!("finding: {}", finding.message)));
    lines.extend(check.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(check.help.map(|help| format!("help: {help}")));
    lines.join("\n")
}
