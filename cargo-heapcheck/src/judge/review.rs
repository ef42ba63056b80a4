//! Holds a check to its baseline: which state that is in, and what that means for the verdict.

use similar::{ChangeTag, TextDiff};

use super::assessment::Assessment;
use super::baseline::compare::{self, Comparison, Shift};
use super::baseline::sums::Sums;
use super::baseline::{BaselineFigures, Example, Lines, format};
use crate::model::baseline::{BaselineFile, BaselineMode, BaselineReport, BaselineState};
use crate::model::error::MeasureError;
use crate::model::finding::{Breach, Finding, Problem, Share};
use crate::model::note::Note;
use crate::model::reason::Qualifier;
use crate::model::units::Figure;

/// Some figures differ only from one process to the next, so a change is measured in this many.
pub const PROCESSES: usize = 3;

/// The most places that are named for a rise.
const MOST_SUSPECTS: usize = 3;

/// The comparison of a check's figures with its baseline.
pub struct Review<'a> {
    file: &'a BaselineFile,
    mode: BaselineMode,
    tolerance: f64,
    /// The file's lines, if it exists.
    stored: Option<Lines>,
    figures: BaselineFigures,
    /// How many processes the figures come from.
    processes: usize,
    sums: Sums,
    comparison: Comparison,
}

impl Assessment {
    /// Whether it has figures to compare with a baseline. Those of a leak are not fit for that.
    pub fn has_baseline_figures(&self) -> bool {
        self.figures.is_some()
    }

    /// Lists the site of a place, and returns its part in a finding.
    pub(super) fn list_example(&mut self, example: &Example, figure: Figure) -> Option<Share> {
        let value = example.figures[figure as usize];
        let sites = &mut self.details.processes.get_mut(example.process)?.sites;
        let listed = sites.iter().position(|site| site.stack == example.site.stack);
        let site = listed.unwrap_or_else(|| {
            sites.push(example.site.clone());
            sites.len() - 1
        });
        Some(Share { process: example.process, site, value })
    }

    /// Adds an error of its baseline's file.
    pub fn add_baseline_error(&mut self, error: MeasureError) {
        self.add_error(error, Note::Error);
    }
}

impl<'a> Review<'a> {
    /// Compares the figures that an assessment [has](Assessment::has_baseline_figures).
    pub fn new(
        assessment: &mut Assessment,
        file: &'a BaselineFile,
        stored: Option<Lines>,
        mode: BaselineMode,
        tolerance: f64,
    ) -> Self {
        let figures = assessment.figures.take().unwrap_or_default();
        let (sums, comparison) = Default::default();
        let mut review =
            Self { file, mode, tolerance, stored, figures, processes: 1, sums, comparison };
        review.compare();
        review
    }

    fn compare(&mut self) {
        let (none, profile) = (Lines::new(), &self.figures.profile);
        self.sums = match &self.stored {
            Some(stored) => Sums::as_in(stored, &self.figures),
            None => Sums::for_new(&self.figures),
        };
        let stored = self.stored.as_ref().unwrap_or(&none);
        self.comparison = compare::compare(stored, &self.sums.apply(profile), self.tolerance);
        // A long file without sums gets them when it has to be rewritten anyway.
        if self.sums.is_empty() && self.is_change() {
            let sums = Sums::for_new(&self.figures);
            if !sums.is_empty() {
                self.comparison.updated =
                    compare::compare(&none, &sums.apply(profile), self.tolerance).updated;
            }
        }
    }

    fn is_change(&self) -> bool {
        let Comparison { rises, falls, is_outdated, .. } = &self.comparison;
        let is_tidied = self.mode == BaselineMode::Accept && (!falls.is_empty() || *is_outdated);
        self.stored.is_none() || !rises.is_empty() || is_tidied
    }

    /// Whether the check should be measured in one more process before its change is believed.
    pub fn wants_another_process(&self) -> bool {
        self.is_change() && self.processes < PROCESSES
    }

    /// Adds the figures of the same check in another process.
    pub fn add_process(&mut self, again: Assessment) {
        self.figures.merge(again.figures.unwrap_or_default());
        self.processes += 1;
        self.compare();
    }

    pub fn state(&self) -> BaselineState {
        match (self.is_change(), self.mode) {
            (true, BaselineMode::Accept) => BaselineState::Written,
            (true, _) if self.stored.is_none() => BaselineState::Missing,
            (true, _) => BaselineState::Exceeded,
            (false, _) if !self.comparison.falls.is_empty() => BaselineState::Loose,
            (false, _) => BaselineState::Matches,
        }
    }

    /// Returns the baseline's lines with the changes made.
    pub fn updated(&self) -> &Lines {
        &self.comparison.updated
    }

    /// Adds the result to the check's verdict. `written` is the pending file, if one was written.
    pub fn conclude(
        self,
        assessment: &mut Assessment,
        written: Result<Option<String>, MeasureError>,
    ) {
        let state = self.state();
        match state {
            BaselineState::Missing => {
                assessment.add_finding(Finding::new(Problem::MissingBaseline))
            }
            BaselineState::Exceeded => {
                for rise in &self.comparison.rises {
                    self.add_rise(assessment, rise);
                }
            }
            BaselineState::Loose => {
                assessment.qualify(Qualifier::LooseBaseline(self.comparison.falls.len()))
            }
            BaselineState::Matches | BaselineState::Written => {}
        }
        if let (BaselineState::Matches | BaselineState::Loose, Some(spike)) =
            (state, self.comparison.spikes.first())
        {
            assessment.note(Note::BaselineSpike(Box::new(self.finding(spike))));
        }
        if written.is_ok() || state != BaselineState::Written {
            assessment.details.baseline = Some(BaselineReport {
                file: self.file.shown.clone(),
                state,
                diff: if state == BaselineState::Matches { Vec::new() } else { self.diff() },
                pending: written.clone().ok().flatten(),
                accept: self.file.accept.clone(),
            });
        }
        if let Err(error) = written {
            assessment.add_baseline_error(error);
        }
    }

    fn add_rise(&self, assessment: &mut Assessment, rise: &Shift) {
        let suspects = self.sums.suspects(rise, &self.figures.profile);
        let places = suspects
            .iter()
            .flat_map(|(line, _)| self.figures.risen_places(line, rise.figure, rise.excess(), &[]));
        let sites = places.take(MOST_SUSPECTS);
        let sites = sites.filter_map(|place| assessment.list_example(place, rise.figure)).collect();
        assessment.add_finding(Finding { sites, ..self.finding(rise) });
        if suspects.first().is_some_and(|(line, _)| self.figures.depends_on_machine(line))
            && !assessment.details.notes.contains(&Note::DependsOnMachine)
        {
            assessment.note(Note::DependsOnMachine);
        }
    }

    fn finding(&self, rise: &Shift) -> Finding {
        let breach = Breach {
            figure: rise.figure,
            measured: rise.now,
            limit: rise.was.unwrap_or(0.0),
            set_at: self.file.shown.clone(),
        };
        Finding::new(Problem::OverBaseline {
            line: rise.line.clone(),
            is_new: rise.was.is_none(),
            breach,
        })
    }

    /// Returns the lines of the file that accepting would remove and add.
    fn diff(&self) -> Vec<String> {
        let before =
            self.stored.as_ref().map(format::body).unwrap_or_else(|| format::body(&Lines::new()));
        let after = format::body(self.updated());
        let diff = TextDiff::from_lines(&before, &after);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        changes.map(|change| format!("{}{}", change.tag(), change.value().trim_end())).collect()
    }
}
