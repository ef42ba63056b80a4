//! Checks one test, and puts the conclusion into words.

use std::time::Instant;

use anyhow::Result;

use super::failure::Failure;
use super::iterations::{Conclusion, MOST_GAINED, Repetition};
use super::proofs::{Proofs, Signature};
use super::scratch::Scratch;
use super::test_process::{TestProcess, Threading};
use crate::check::{Cause, Check, Finding, FindingKind, Kind, Obstacle, Process, Site, Verdict};
use crate::judge::growth::{Evidence, Growth, Judgement, Moment};
use crate::observe::symbols::Symbols;
use crate::plan::tests::Test;
use crate::quantity::{self, Bytes, Iteration, size};
use crate::system::interrupt;

const PLOT_POINTS: Iteration = 32;

/// What the tests of one command share.
pub struct Bench<'a> {
    pub scratch: &'a Scratch,
    pub symbols: &'a Symbols,
    pub proofs: Proofs,
}

pub struct Checked {
    pub check: Check,
    /// Its growing sites, if it ran out of time and another check's proof of them would settle it.
    pub awaiting: Vec<Signature>,
}

impl Checked {
    /// The final word, once every other test has been checked.
    pub fn finish(mut self, test: &Test, bench: &Bench) -> Check {
        if let Some(witness) = bench.proofs.witness(&self.awaiting, Evidence::UntilTheEnd) {
            let growth = self.check.processes[0].growth.unwrap_or_default();
            (self.check.cause, self.check.help) = (None, None);
            fail(&mut self.check, growth.bytes, test.settings.growth);
            self.check.notes.push(witnessed(&witness));
        }
        if let Some(cause) = self.check.cause.filter(|cause| test.settings.deny.contains(cause)) {
            self.check.verdict = Verdict::Fail;
            self.check.reason += &format!(", and `{cause}` is denied");
        }
        self.check
    }
}

pub fn check(test: &Test, bench: &Bench) -> Result<Checked> {
    let start = Instant::now();
    // A test that must not run twice gets no second try, so its only one is as `cargo test` has it.
    let first = if test.settings.repeat { Threading::OneThread } else { Threading::NewThreads };
    let (mut checked, may_mind_the_thread) = attempt(test, bench, first)?;
    if may_mind_the_thread && first == Threading::OneThread {
        (checked, _) = attempt(test, bench, Threading::NewThreads)?;
        if checked.check.verdict == Verdict::Pass {
            checked.check.notes.push("it works only on a new thread each time, so a thread-local that grows would not be seen".to_owned());
        }
    }
    checked.check.rerun = Some(test.rerun.clone());
    checked.check.seconds = start.elapsed().as_secs_f64();
    Ok(checked)
}

/// Also tells whether the test failed in a way that running it as libtest does might mend.
fn attempt(test: &Test, bench: &Bench, threading: Threading) -> Result<(Checked, bool)> {
    let error = |obstacle: Obstacle| Checked {
        check: Check::error(&test.full_name, Kind::Test, obstacle),
        awaiting: Vec::new(),
    };
    let mut repetition = match TestProcess::start(test, threading, bench.scratch) {
        Ok(process) => Repetition::new(test, bench, process),
        Err(cause) => return Ok((error(cause.into()), false)),
    };
    let conclusion = repetition.conclude();
    interrupt::check()?;
    let (mut checked, may_mind_the_thread) = match conclusion {
        Ok(conclusion) => {
            let is_mendable = matches!(&conclusion, Conclusion::Failed(failure, _) if !failure.is_hang() && !failure.is_clean_exit());
            let checked = describe(test, bench, &repetition, conclusion);
            let is_unmeasured = checked.check.verdict != Verdict::Fail;
            (checked, is_mendable && is_unmeasured)
        }
        Err(obstacle) => {
            let mut checked = error(obstacle);
            checked.check.output = repetition
                .process
                .heap
                .is_none()
                .then(|| repetition.process.output.tail().ok())
                .flatten();
            (checked, false)
        }
    };
    checked.check.notes.append(&mut repetition.notes);
    let (exit, children) = repetition.process.stop(repetition.last_ending)?;
    checked.check.processes.iter_mut().for_each(|process| process.exit = exit);
    if !children.is_empty() {
        checked.check.notes.push(format!(
            "the processes that it starts were not judged: {}",
            Vec::from_iter(children).join(", ")
        ));
    }
    Ok((checked, may_mind_the_thread))
}

fn describe(
    test: &Test,
    bench: &Bench,
    repetition: &Repetition,
    conclusion: Conclusion,
) -> Checked {
    let history = &repetition.history;
    let mut wording = Wording {
        test,
        check: Check::new(&test.full_name, Kind::Test, Verdict::Pass, "does not grow"),
        last: history.iterations,
    };
    let mut awaiting = Vec::new();
    let growth = match conclusion {
        Conclusion::RanOnce => {
            wording.inconclusive(
                Cause::CannotRepeat,
                "ran once, since it has `repeat = false`, so its growth is unknown".to_owned(),
            );
            None
        }
        Conclusion::Witnessed(growth, witness) => {
            fail(&mut wording.check, growth.total().bytes, test.settings.growth);
            wording.check.notes.push(witnessed(&witness));
            Some(growth)
        }
        Conclusion::Judged(judgement, moment) => {
            match &judgement {
                Judgement::Leak(growth, evidence) => {
                    bench.proofs.add(repetition.signatures(growth), *evidence, &test.full_name)
                }
                Judgement::Undecided(growth, _) if growth.awaits_proof => {
                    awaiting = repetition.signatures(growth)
                }
                _ => {}
            }
            Some(wording.judgement(judgement, moment))
        }
        Conclusion::Failed(failure, judgement) => wording.failure(failure, judgement),
    };
    let sites = growth.iter().flat_map(|growth| &growth.sites).map(|(&site, &rate)| {
        let series = history.sites.get(&site).cloned().unwrap_or_default();
        Site {
            growth: Some(rate),
            live: series.last(),
            series: series.outline(history.iterations, PLOT_POINTS),
            stack: repetition.stack(site),
        }
    });
    let mut sites: Vec<Site> = sites.collect();
    sites.sort_by(|a, b| {
        b.growth
            .unwrap_or_default()
            .bytes
            .total_cmp(&a.growth.unwrap_or_default().bytes)
            .then_with(|| a.stack.cmp(&b.stack))
    });
    let mut check = wording.check;
    check.iterations = Some(history.iterations);
    check.processes.push(Process {
        name: test.binary.target.name.clone(),
        pid: repetition.process.pid(),
        exit: None,
        growth: growth
            .filter(|_| history.iterations > 1 || check.verdict == Verdict::Pass)
            .map(|growth| growth.total()),
        live: (history.iterations > 0).then(|| history.total.last()),
        sites,
    });
    Checked { check, awaiting }
}

fn fail(check: &mut Check, bytes: f64, budget: Bytes) {
    check.verdict = Verdict::Fail;
    check.reason = format!("grows by {} per iteration", size(bytes));
    if budget > Bytes(0) {
        check.reason += &format!(", over its budget of {budget}");
    }
    check.findings.push(Finding { kind: FindingKind::Growth, message: check.reason.clone() });
}

fn witnessed(witness: &str) -> String {
    format!("it needed no long run, because `{witness}` has shown the same sites to leak")
}

struct Wording<'a> {
    test: &'a Test<'a>,
    check: Check,
    last: Iteration,
}

impl Wording<'_> {
    fn inconclusive(&mut self, cause: Cause, reason: String) {
        (self.check.verdict, self.check.cause, self.check.reason) =
            (Verdict::Inconclusive, Some(cause), reason);
    }

    fn judgement(&mut self, judgement: Judgement, moment: Moment) -> Growth {
        let (settings, iterations) = (&self.test.settings, quantity::iterations(self.last));
        let (limit, raise) = if self.last >= settings.max_iterations {
            (
                format!("at the limit of {iterations}"),
                "raise `max-iterations` in heapcheck.toml, or --max-iterations",
            )
        } else {
            let time = humantime::format_duration(settings.time);
            (
                format!("when its {time} ran out, after {iterations}"),
                "raise `time` in heapcheck.toml, or --time",
            )
        };
        match judgement {
            Judgement::Clean(growth) | Judgement::Open(growth) => {
                if !growth.sites.is_empty() {
                    self.check.reason = format!(
                        "grows by {} per iteration, within its budget of {}",
                        size(growth.total().bytes),
                        settings.growth
                    );
                }
                growth
            }
            Judgement::Leak(growth, evidence) => {
                fail(&mut self.check, growth.total().bytes, settings.growth);
                if moment == Moment::Exhausted {
                    self.check.notes.push(format!(
                        "it was stopped after {iterations}, having gained more than {}",
                        size(MOST_GAINED as f64)
                    ));
                } else if evidence == Evidence::UntilTheEnd {
                    self.check.help = Some(format!(
                        "it was still growing {limit}; to rule out a cache that fills later, {raise}"
                    ));
                }
                growth
            }
            Judgement::Undecided(growth, cause) => {
                let reason = match cause {
                    Cause::StillGrowing => format!(
                        "was still growing by {} per iteration {limit}",
                        size(growth.total().bytes)
                    ),
                    _ => format!("had not come to rest {limit}"),
                };
                self.inconclusive(cause, reason);
                self.check.help = Some(format!(
                    "a leak and a cache that is filling up look alike this early; {raise}"
                ));
                growth
            }
        }
    }

    fn failure(&mut self, failure: Failure, judgement: Option<Judgement>) -> Option<Growth> {
        let happened = format!(
            "{} in iteration {}",
            failure.what_happened(),
            quantity::grouped(failure.iteration.into())
        );
        self.check.output = Some(failure.output.clone());
        let obstacle = failure.toolchain_obstacle().or_else(|| {
            (failure.iteration == 1 && !failure.is_clean_exit()).then(|| failure.obstacle())
        });
        if let Some(obstacle) = obstacle {
            (self.check.verdict, self.check.reason, self.check.help) =
                (Verdict::Error, obstacle.reason, Some(obstacle.help));
        } else if let Some(Judgement::Leak(growth, _)) = judgement {
            fail(&mut self.check, growth.total().bytes, self.test.settings.growth);
            self.check.notes.push(format!("it grew steadily until it {happened}"));
            return Some(growth);
        } else if let Some(what) = failure.exhausted() {
            (self.check.verdict, self.check.reason) =
                (Verdict::Fail, format!("runs out of {what}: it {happened}"));
            self.check
                .findings
                .push(Finding { kind: FindingKind::Resource, message: self.check.reason.clone() });
        } else {
            self.inconclusive(Cause::CannotRepeat, format!("cannot repeat: it {happened}"));
        }
        None
    }
}
