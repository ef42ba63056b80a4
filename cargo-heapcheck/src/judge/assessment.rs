//! The precedence of verdicts: how findings, doubts and errors add up to one verdict for a check.
//!
//! A failure outranks an error, an error outranks a doubt, and a doubt outranks a pass. The first
//! finding that fails a check gives its reason. An error that is outranked becomes a note.

use std::time::Duration;

use super::baseline::BaselineFigures;
use crate::model::error::MeasureError;
use crate::model::finding::{Finding, FindingKind, Scope};
use crate::model::note::Note;
use crate::model::outcome::{Decision, Details, Outcome};
use crate::model::reason::{Help, Qualifier, Reason};
use crate::model::rules::RuleUsage;
use crate::model::settings::Denial;
use crate::model::verdict::{Cause, Kind, Verdict};

/// A check's verdict so far. Its baseline may yet change it.
pub struct Assessment {
    decision: Decision,
    pub(super) details: Details,
    /// The figures to compare with its baseline, if it has one and they are fit for that.
    pub(super) figures: Option<BaselineFigures>,
    /// The entries of `heapcheck.toml` that it has needed.
    pub used: RuleUsage,
}

impl Assessment {
    pub(super) fn new(name: &str, kind: Kind, verdict: Verdict, reason: Reason) -> Self {
        Self {
            decision: Decision { verdict, cause: None, reason, help: None },
            details: Details::new(name, kind),
            figures: None,
            used: RuleUsage::default(),
        }
    }

    pub(super) fn pass(name: &str, kind: Kind, reason: Reason) -> Self {
        Self::new(name, kind, Verdict::Pass, reason)
    }

    pub(super) fn error(name: &str, kind: Kind, error: MeasureError) -> Self {
        Self::new(name, kind, Verdict::Error, Reason::Error(error))
    }

    pub(super) fn is(&self, verdict: Verdict) -> bool {
        self.decision.verdict == verdict
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.decision.cause
    }

    /// Whether it has failed for blocks or resources that pile up.
    pub fn has_leaked(&self) -> bool {
        let mut kinds = self.details.findings.iter().map(Finding::kind);
        kinds.any(|kind| matches!(kind, FindingKind::Growth | FindingKind::Resource))
    }

    /// Whether it has leaked, or was still growing when it had to stop.
    pub fn is_growing(&self) -> bool {
        self.has_leaked() || self.cause() == Some(Cause::StillGrowing)
    }

    /// Whether it has been compared with a baseline.
    pub fn has_baseline(&self) -> bool {
        self.details.baseline.is_some()
    }

    /// Enters how long the check took, and the shell command that runs it alone.
    pub fn record_run(&mut self, rerun: Option<String>, elapsed: Duration) {
        (self.details.rerun, self.details.seconds) = (rerun, elapsed.as_secs_f64());
    }

    pub fn note(&mut self, note: Note) {
        self.details.notes.push(note);
    }

    pub(super) fn set_reason(&mut self, reason: Reason) {
        self.decision.reason = reason;
    }

    pub(super) fn set_help(&mut self, help: Help) {
        self.decision.help = Some(help);
    }

    pub(super) fn qualify(&mut self, qualifier: Qualifier) {
        let reason = Box::new(self.decision.reason.clone());
        self.decision.reason = Reason::Qualified(reason, qualifier);
    }

    /// Adds a finding. Every finding fails the check, except warnings and lost blocks that are not denied.
    pub(super) fn add_finding(&mut self, finding: Finding) {
        let fails = finding.kind().always_fails() || finding.is_denied;
        match &mut self.decision.reason {
            reason @ (Reason::NoGrowth | Reason::NoProcessGrows) => *reason = Reason::OnlyWarnings,
            Reason::DoctestRan { has_warning } => *has_warning = true,
            _ => {}
        }
        if fails && !self.is(Verdict::Fail) {
            if self.is(Verdict::Error) {
                self.note(Note::Outranked(self.decision.reason.clone()));
            }
            self.decision.verdict = Verdict::Fail;
            self.decision.reason = Reason::Finding(Box::new(finding.clone()));
            self.decision.help = None;
        }
        self.details.findings.push(finding);
    }

    /// Adds findings that answer the question of growth, so that no cause for doubt is left.
    pub(super) fn add_leaks(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.decision.cause = None;
            self.add_finding(finding);
        }
    }

    /// Makes a check that has passed so far inconclusive. Otherwise the doubt is only a note.
    pub(super) fn add_doubt(&mut self, cause: Cause, reason: Reason, help: Option<Help>) {
        if self.is(Verdict::Pass) {
            self.decision =
                Decision { verdict: Verdict::Inconclusive, cause: Some(cause), reason, help };
        } else {
            self.note(Note::Outranked(reason));
        }
    }

    /// Makes the check an error, unless it has failed. Then `note` is all that is left of the error.
    pub(super) fn add_error(&mut self, error: MeasureError, note: fn(MeasureError) -> Note) {
        if self.is(Verdict::Fail) {
            self.note(note(error));
        } else {
            let reason = Reason::Error(error);
            self.decision = Decision { verdict: Verdict::Error, cause: None, reason, help: None };
        }
    }

    /// Discards all that was measured, because this error makes it meaningless. A failure is kept.
    pub fn invalidate(&mut self, error: MeasureError) {
        if !self.is(Verdict::Fail) {
            let used = std::mem::take(&mut self.used);
            *self = Self { used, ..Self::error(&self.details.name, self.details.kind, error) };
        }
    }

    /// Makes the verdict on a role in a loop, or on a section of a test, part of the check's.
    ///
    /// A part whose growth is accepted gives the reason of a pass, so that it does not go unseen.
    pub(super) fn absorb(&mut self, part: Self, has_accepted_growth: bool) {
        let Self { decision, details, used, .. } = part;
        for finding in details.findings {
            let finding = Finding { scope: Some(Scope::Part(details.name.clone())), ..finding };
            if !finding.kind().always_fails() {
                self.add_finding(finding);
            } else {
                self.add_leaks([finding]);
                self.decision.help = decision.help;
            }
        }
        if self.is(Verdict::Pass) && (decision.verdict != Verdict::Pass || has_accepted_growth) {
            let reason = Reason::In { part: details.name, reason: Box::new(decision.reason) };
            self.decision = Decision { reason, ..decision };
            self.details.output = details.output;
        }
        let mut notes = details.notes;
        notes.retain(|note| !self.details.notes.contains(note));
        self.details.notes.append(&mut notes);
        self.details.processes.extend(details.processes);
        self.details.log.extend(details.log);
        self.used.add(&used);
    }

    /// Fails the check if its lost blocks, its warnings or its cause for being inconclusive, are `denied`.
    fn deny(&mut self, denied: &[Denial]) {
        let is_due = |finding: &mut Finding| {
            !finding.is_denied && denied.iter().any(|denial| denial.covers(finding.kind()))
        };
        for finding in Vec::from_iter(self.details.findings.extract_if(.., is_due)) {
            self.add_finding(Finding { is_denied: true, ..finding });
        }
        if let Some(cause) = self.cause()
            && denied.contains(&cause.into())
            && self.is(Verdict::Inconclusive)
        {
            self.decision.verdict = Verdict::Fail;
            self.qualify(Qualifier::Denied(cause));
        }
    }

    /// Gives the final verdict.
    pub fn conclude(mut self, denied: &[Denial]) -> Outcome {
        self.deny(denied);
        Outcome::decided(self.decision, self.details)
    }
}
