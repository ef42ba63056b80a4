//! Puts the conclusion on a check's growth into words.

use super::failure::Failure;
use super::gauge::Gauge;
use crate::judge::growth::{Deadline, Evidence, GrowthVerdict};
use crate::judge::parts::GrowthByGroup;
use crate::model::budget::Budgets;
use crate::model::units::{self, Figure, Iteration, size};
use crate::plan::settings::{Denial, Settings};
use crate::report::schema::{Cause, Check, Finding, FindingKind, Verdict};
use crate::report::sentences::phrases::amount;

pub struct Wording<'a> {
    pub settings: &'a Settings,
    pub budgets: &'a Budgets,
    pub check: Check,
    /// The iterations that the conclusion rests on.
    pub judged: Iteration,
    /// All that were run.
    pub iterations: Iteration,
    /// What to fail it with, if it leaks.
    pub findings: Vec<Finding>,
}

/// Fails a check on the strength of another's proof.
pub fn witnessed(check: &mut Check, findings: Vec<Finding>, witness: &str) {
    (check.cause, check.help) = (None, None);
    findings.into_iter().for_each(|finding| check.fail(finding));
    check.notes.push(format!(
        "it needed no long run, because `{witness}` has shown the same sites to leak"
    ));
}

/// What a check has to do without, if it has anything that a scan would explain.
pub fn unscanned(gauge: &Gauge) -> Option<String> {
    let cause = gauge.unscanned.as_ref()?;
    Some(format!(
        "what is lost and who holds the rest are unknown, since the heap was not scanned; {cause}"
    ))
}

/// Fails a check whose lost blocks, or whose cause for being inconclusive, are among the `denied`.
pub fn deny(check: &mut Check, denied: &[Denial]) {
    if denied.contains(&Denial::Lost) {
        check.deny_lost();
    }
    if let Some(cause) = check.cause.filter(|&cause| denied.contains(&cause.into()))
        && check.verdict == Verdict::Inconclusive
    {
        check.verdict = Verdict::Fail;
        check.reason += &format!(", and `{cause}` is denied");
    }
}

/// Makes the verdict on a process of a loop, or on a section of a test, part of the check's.
pub fn absorb(check: &mut Check, mut part: Check, has_accepted_growth: bool) {
    let named = |text: &str| match text.starts_with('`') {
        true => format!("in `{}`, {text}", part.name),
        false => format!("`{}` {text}", part.name),
    };
    for finding in &part.findings {
        let finding = Finding { message: named(&finding.message), ..finding.clone() };
        if finding.kind == FindingKind::Lost {
            check.findings.push(finding);
            continue;
        }
        check.fail(finding);
        (check.cause, check.help) = (None, part.help.clone());
    }
    let is_graver = match check.verdict {
        Verdict::Pass => part.verdict != Verdict::Pass || has_accepted_growth,
        Verdict::Inconclusive => part.verdict == Verdict::Error,
        _ => false,
    };
    if is_graver {
        (check.verdict, check.cause, check.reason) =
            (part.verdict, part.cause, named(&part.reason));
        (check.help, check.output) = (part.help.take(), part.output.take());
    }
    part.notes.retain(|note| !check.notes.contains(note));
    check.notes.append(&mut part.notes);
}

impl Wording<'_> {
    pub fn inconclusive(&mut self, cause: Cause, reason: String) {
        (self.check.verdict, self.check.cause, self.check.reason) =
            (Verdict::Inconclusive, Some(cause), reason);
    }

    fn fail(&mut self) {
        self.findings.drain(..).for_each(|finding| self.check.fail(finding));
    }

    /// The limit that ended it, and how to raise that.
    fn limit(&self) -> (String, &'static str) {
        if self.iterations >= self.settings.max_iterations {
            let limit = format!("at the limit of {}", units::iterations(self.iterations));
            return (limit, "raise `max-iterations` in heapcheck.toml, or --max-iterations");
        }
        let time = humantime::format_duration(self.settings.time);
        let limit = format!("when its {time} ran out, after {}", units::iterations(self.judged));
        (limit, "raise `time` in heapcheck.toml, or --time")
    }

    pub fn ruling(&mut self, ruling: &GrowthByGroup, deadline: Deadline) {
        let (limit, raise) = self.limit();
        match ruling.overall() {
            GrowthVerdict::Clean(_) | GrowthVerdict::Open(_) => {
                self.check.reason = self.accepted(ruling);
                if self.budgets.contains_key(&Figure::Live) && !ruling.accepted().sites.is_empty() {
                    self.check.notes.push("`live` counts the sites that grow as they were after two iterations, so it does not limit a cache that is still filling".to_owned());
                }
            }
            GrowthVerdict::Leak(_, evidence) => {
                self.fail();
                if deadline == Deadline::Exhausted {
                    self.check.notes.push(format!(
                        "it was stopped after {}, having gained more than {}",
                        units::iterations(self.judged),
                        size(super::iterations::MOST_GAINED as f64)
                    ));
                } else if evidence == Evidence::UntilTheEnd {
                    self.check.help = Some(format!(
                        "it was still growing {limit}; to rule out a cache that fills later, {raise}"
                    ));
                }
            }
            GrowthVerdict::Undecided(growth, cause) => {
                let reason = match cause {
                    Cause::StillGrowing => {
                        format!(
                            "was still growing by {} per iteration {limit}",
                            size(growth.total().bytes)
                        )
                    }
                    _ => format!("had not come to rest {limit}"),
                };
                self.inconclusive(cause, reason);
                self.check.help = Some(format!(
                    "a leak and a cache that is filling up look alike this early; {raise}"
                ));
            }
        }
    }

    /// Adds the verdict on resources to that on blocks.
    pub fn resources(&mut self, ruling: &GrowthByGroup, findings: Vec<Finding>) {
        let (limit, raise) = self.limit();
        for (kind, own) in &ruling.resources {
            match (own.overall(), self.check.verdict) {
                (
                    GrowthVerdict::Leak(_, Evidence::UntilTheEnd),
                    Verdict::Pass | Verdict::Inconclusive,
                ) if self.check.output.is_none() => {
                    self.check.notes.push(format!(
                        "it was still growing {limit}; to rule out a pool that fills later, {raise}"
                    ));
                }
                (GrowthVerdict::Undecided(growth, cause), Verdict::Pass) => {
                    self.inconclusive(
                        cause,
                        match cause {
                            Cause::StillGrowing => format!(
                                "was still gaining {} per iteration {limit}",
                                amount(kind, growth.total().bytes)
                            ),
                            _ => format!("had not come to rest in `{kind}` {limit}"),
                        },
                    );
                    self.check.help = Some(format!(
                        "a leak and a pool that is filling up look alike this early; {raise}"
                    ));
                }
                _ => {}
            }
        }
        self.check.notes.dedup();
        for finding in findings {
            self.check.cause = None;
            self.check.fail(finding);
        }
    }

    fn accepted(&self, ruling: &GrowthByGroup) -> String {
        let grows = format!("grows by {} per iteration", size(ruling.accepted().total().bytes));
        let budget = self.budgets.get(&Figure::Growth).filter(|_| ruling.parts.len() == 1);
        match (ruling.within_budget().sites.is_empty(), ruling.allowed.sites.is_empty(), budget) {
            (true, true, _) => "does not grow".to_owned(),
            (true, false, _) => format!("{grows}, which is allowed"),
            (false, true, Some(budget)) => {
                format!("{grows}, within its budget of {}", size(budget.limit as f64))
            }
            (false, true, None) => format!("{grows}, within its budgets"),
            (false, false, _) => format!("{grows}, which is allowed or within its budgets"),
        }
    }

    pub fn failure(&mut self, failure: &Failure, has_leaked: bool) {
        let happened = format!(
            "{} in iteration {}",
            failure.what_happened(),
            units::grouped(failure.iteration.into())
        );
        self.check.output = Some(failure.output.clone());
        let error = failure.toolchain_obstacle().or_else(|| {
            (failure.iteration == 1 && !failure.is_clean_exit()).then(|| failure.error())
        });
        if let Some(error) = error {
            let error = crate::report::sentences::errors::explain(&error);
            (self.check.verdict, self.check.reason, self.check.help) =
                (Verdict::Error, error.reason, Some(error.help));
        } else if has_leaked {
            self.fail();
            self.check.notes.push(format!("it grew steadily until it {happened}"));
        } else if let Some(what) = failure.exhausted() {
            let message = format!("runs out of {what}: it {happened}");
            self.check.fail(Finding::new(FindingKind::Resource, message));
        } else {
            self.inconclusive(Cause::CannotRepeat, format!("cannot repeat: it {happened}"));
        }
    }
}
