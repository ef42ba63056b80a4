//! Holds a check to its baseline file, or writes that file.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use similar::{ChangeTag, TextDiff};

use super::account::Measured;
use crate::judge::baseline::compare::{self, Comparison, Rise};
use crate::judge::baseline::format::{self, Baseline, Fault};
use crate::judge::baseline::{Lines, Profile};
use crate::model::error::MeasureError;
use crate::model::units::count;
use crate::os::files;
use crate::plan::baselines::{self, BaselineFile};
use crate::plan::source::{self, Source};
use crate::report::schema::{
    self, BaselineState, Breach, Check, Finding, FindingKind, Share, Verdict,
};

/// Some figures differ only from one process to the next, so a change is measured in this many.
const PROCESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In CI: write nothing.
    Compare,
    /// Write what has changed to a `.snap.new` file.
    Propose,
    Accept,
}

pub struct Comparer<'a> {
    pub file: &'a BaselineFile,
    pub mode: Mode,
    pub tolerance: f64,
    /// A shell command.
    pub accept: String,
}

impl Comparer<'_> {
    /// `again` measures the check in a new process, if it can.
    pub fn settle(
        &self,
        check: &mut Check,
        mut measured: Measured,
        mut again: impl FnMut() -> Result<Option<Profile>>,
    ) -> Result<()> {
        let stored = match self.read() {
            Ok(stored) => stored,
            Err(error) => {
                obstruct(check, error);
                return Ok(());
            }
        };
        let before = stored.clone().unwrap_or_default();
        let is_change = |it: &Comparison| {
            stored.is_none() || !it.rises.is_empty() || (self.mode == Mode::Accept && it.falls > 0)
        };
        let mut comparison = compare::compare(&before, &measured.profile, self.tolerance);
        for _ in 1..PROCESSES {
            let Some(profile) = is_change(&comparison).then(&mut again).transpose()?.flatten()
            else {
                break;
            };
            measured.profile.merge(profile);
            comparison = compare::compare(&before, &measured.profile, self.tolerance);
        }
        let state = match (is_change(&comparison), self.mode) {
            (true, Mode::Accept) => BaselineState::Written,
            (true, _) if stored.is_none() => BaselineState::Missing,
            (true, _) => BaselineState::Exceeded,
            (false, _) if comparison.falls > 0 => BaselineState::Loose,
            (false, _) => BaselineState::Matches,
        };
        self.describe(check, state, &comparison, &mut measured);
        let mut outcome = schema::Baseline {
            file: shown(&self.file.path),
            state,
            diff: if state == BaselineState::Matches {
                Vec::new()
            } else {
                diff(&before, &comparison.updated)
            },
            pending: None,
            accept: self.accept.clone(),
        };
        match self.write(&check.name, state, comparison.updated) {
            Ok(pending) => {
                outcome.pending = pending;
                check.baseline = Some(outcome);
            }
            Err(error) => {
                check.baseline = (state != BaselineState::Written).then_some(outcome);
                obstruct(check, error);
            }
        }
        Ok(())
    }

    /// `None` if there is none, or none that accepting should keep.
    fn read(&self) -> Result<Option<Lines>, MeasureError> {
        if self.file.path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let name = shown(&self.file.path);
        let source = Source::read(&self.file.path).map_err(|error| {
            MeasureError::new(error.to_string(), "restore the file from version control")
        })?;
        let repair = format!("repair it by hand, or write it afresh with `{}`", self.accept);
        match self.file.parse(&source.text) {
            Ok(baseline) => Ok(Some(baseline.lines)),
            Err(Fault::Newer { version }) => Err(MeasureError::new(
                format!(
                    "{name} is in a newer format (version {version}) than this heapcheck reads ({})",
                    format::VERSION
                ),
                "update cargo-heapcheck",
            )),
            Err(_) if self.mode == Mode::Accept => Ok(None),
            Err(Fault::Conflict { line }) => {
                Err(MeasureError::new(format!("{name}:{line} has a merge-conflict marker"), repair))
            }
            Err(Fault::Malformed { line, cause }) => Err(MeasureError::new(
                format!("{name}:{line} is not a valid baseline: {cause}"),
                repair,
            )),
        }
    }

    fn describe(
        &self,
        check: &mut Check,
        state: BaselineState,
        comparison: &Comparison,
        measured: &mut Measured,
    ) {
        match state {
            BaselineState::Missing => {
                check.fail(Finding::new(FindingKind::Baseline, "its baseline is missing"))
            }
            BaselineState::Exceeded => {
                for rise in &comparison.rises {
                    let share = measured.examples.remove(&rise.line).map(|(process, site)| {
                        let sites = &mut check.processes[process].sites;
                        let index = sites
                            .iter()
                            .position(|it| it.stack == site.stack)
                            .unwrap_or(sites.len());
                        sites.extend((index == sites.len()).then_some(site));
                        Share { process, site: index, value: rise.now }
                    });
                    check.fail(Finding { sites: Vec::from_iter(share), ..self.finding(rise) });
                }
            }
            BaselineState::Loose => {
                check.reason += &format!(
                    "; its baseline can be tightened in {}",
                    count(comparison.falls, "line")
                )
            }
            BaselineState::Matches | BaselineState::Written => {}
        }
        let has_passed = matches!(state, BaselineState::Matches | BaselineState::Loose);
        if let Some(spike) = comparison.spikes.first().filter(|_| has_passed) {
            check.notes.push(format!(
                "in fewer than half of the iterations, {}; a budget holds in all",
                self.finding(spike).message
            ));
        }
    }

    fn finding(&self, rise: &Rise) -> Finding {
        let (figure, limit) = (rise.figure, rise.was.unwrap_or(0.0));
        let [now, was] = figure.show_apart([rise.now, limit]);
        let subject = format!("`{}` in `{}`", rise.line.type_name, rise.line.function);
        let message = match rise.was {
            Some(_) => {
                format!("{subject} is over its baseline: `{figure}` went from {was} to {now}")
            }
            None => format!("{subject} is not in the baseline: `{figure}` is {now}"),
        };
        let breach = Breach { figure, measured: rise.now, limit, set_at: shown(&self.file.path) };
        Finding { breach: Some(breach), ..Finding::new(FindingKind::Baseline, message) }
    }

    /// Gives the pending file, if it has written one.
    fn write(
        &self,
        check: &str,
        state: BaselineState,
        lines: Lines,
    ) -> Result<Option<String>, MeasureError> {
        let text =
            Baseline { check: check.to_owned(), build: self.file.build.clone(), lines }.text();
        let pending = baselines::pending(&self.file.path);
        let refusal = |path: &Path, error: std::io::Error| {
            MeasureError::new(
                format!("cannot write {}: {error}", shown(path)),
                match error.kind() {
                    ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space",
                    _ => "make its folder writable",
                },
            )
        };
        match (self.mode, state) {
            (Mode::Compare, _) => return Ok(None),
            (_, BaselineState::Missing | BaselineState::Exceeded) => {
                files::replace(&pending, &text).map_err(|error| refusal(&pending, error))?;
                return Ok(Some(shown(&pending)));
            }
            (_, BaselineState::Written) => files::replace(&self.file.path, &text)
                .map_err(|error| refusal(&self.file.path, error))?,
            (_, BaselineState::Matches | BaselineState::Loose) => {}
        }
        files::remove(&pending).map_err(|error| refusal(&pending, error))?;
        Ok(None)
    }
}

/// A failure stays one.
fn obstruct(check: &mut Check, error: MeasureError) {
    let error = crate::report::sentences::errors::explain(&error);
    if check.verdict == Verdict::Fail {
        check.notes.push(format!("{}; {}", error.reason, error.help));
    } else {
        (check.verdict, check.cause) = (Verdict::Error, None);
        (check.reason, check.help) = (error.reason, Some(error.help));
    }
}

fn shown(path: &Path) -> String {
    source::shown(path).display().to_string()
}

fn diff(before: &Lines, after: &Lines) -> Vec<String> {
    let (before, after) = (format::body(before), format::body(after));
    let diff = TextDiff::from_lines(&before, &after);
    let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    changes.map(|change| format!("{}{}", change.tag(), change.value().trim_end())).collect()
}
