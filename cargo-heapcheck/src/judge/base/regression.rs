//! Compares one check with its record at the base.

use std::sync::Arc;

use super::leaks::{self, Leak};
use super::record::{Base, Record, first_warning};
use crate::judge::assessment::Assessment;
use crate::judge::baseline::BaselineFigures;
use crate::judge::baseline::compare::{self, Comparison, Shift};
use crate::judge::review::PROCESSES;
use crate::model::base::{self, BaseReport, Change};
use crate::model::baseline::LineName;
use crate::model::finding::{Breach, Finding, Problem};
use crate::model::note::Note;
use crate::model::units::Figure;
use crate::model::verdict::Verdict;

pub struct Regression<'a> {
    base: &'a Base,
    /// The check's record, if both sides have figures.
    record: Option<&'a Record>,
    tolerance: f64,
    figures: BaselineFigures,
    /// How many processes the figures come from.
    processes: usize,
    /// The leaks that have been faster than at the base in each of those, with the base's rates.
    faster: Vec<(Leak, f64)>,
    has_leaks: bool,
    /// Whether each of them has had a warning, and the base none.
    has_new_warning: bool,
    comparison: Comparison,
}

impl<'a> Regression<'a> {
    pub fn new(assessment: &mut Assessment, base: &'a Base, tolerance: f64) -> Self {
        let figures = assessment.figures.take();
        let record = base.records.get(&assessment.details.name).filter(|_| figures.is_some());
        let leaks = leaks::of(assessment);
        let mut regression = Self {
            base,
            record,
            tolerance,
            figures: figures.unwrap_or_default(),
            processes: 1,
            faster: record.map(|record| faster(&leaks, record, tolerance)).unwrap_or_default(),
            has_leaks: !leaks.is_empty() || record.is_some_and(|record| !record.leaks.is_empty()),
            has_new_warning: record.is_some_and(|record| record.warnings.is_empty())
                && first_warning(assessment).is_some(),
            comparison: Comparison::default(),
        };
        // Growth that is not yet decided is no regression.
        if assessment.is_growing() {
            regression.faster.retain(|(_, was)| *was > 0.0);
        }
        regression.compare();
        regression
    }

    /// Leaks have rates of their own, and what they hold depends on how long they have run.
    fn compare(&mut self) {
        let Some(record) = self.record else { return };
        let (mut lines, mut profile) = (record.lines(), self.figures.profile.clone());
        for figure in [Figure::Growth, Figure::Live].into_iter().filter(|_| self.has_leaks) {
            profile.leave_out(figure);
            lines.values_mut().for_each(|line| line[figure as usize] = Default::default());
        }
        let exact = self
            .figures
            .examples
            .iter()
            .filter(|(_, places)| places.iter().all(|place| place.site.stack.is_own_request()));
        profile.exact = exact.map(|(line, _)| Arc::clone(line)).collect();
        // Nobody has chosen these lines to be held exactly, as one does with a baseline.
        profile.is_lenient = true;
        self.comparison = compare::compare(&lines, &profile, self.tolerance);
        // The base's build products have longer paths.
        self.comparison.falls.retain(|fall| !self.figures.depends_on_machine(&fall.line));
    }

    /// Whether the check should be measured in one more process before it is taken to be worse.
    pub fn wants_another_process(&self) -> bool {
        let is_worse =
            !self.comparison.rises.is_empty() || !self.faster.is_empty() || self.has_new_warning;
        is_worse && self.processes < PROCESSES
    }

    pub fn add_process(&mut self, again: Assessment) {
        let Some(record) = self.record else { return };
        let still = faster(&leaks::of(&again), record, self.tolerance);
        self.faster.retain(|(leak, _)| still.iter().any(|(other, _)| other.is_of(leak)));
        self.has_new_warning &= first_warning(&again).is_some();
        self.figures.merge(again.figures.unwrap_or_default());
        self.processes += 1;
        self.compare();
    }

    /// Adds the result to the check's verdict.
    pub fn conclude(self, assessment: &mut Assessment) {
        let name = &assessment.details.name;
        let (is_known, is_recorded) =
            (self.base.known.contains(name), self.base.records.contains_key(name));
        if is_known && !is_recorded {
            assessment.note(Note::BaseHasNoFigures);
        }
        let mut rises = Vec::new();
        if is_recorded && assessment.has_leaked() {
            let sites = assessment
                .details
                .findings
                .iter()
                .flat_map(|finding| finding.sites.first().copied());
            assessment.add_finding(Finding {
                sites: sites.take(1).collect(),
                ..Finding::new(Problem::NewLeak)
            });
            let record = &self.base.records[&assessment.details.name];
            rises.extend(faster(&leaks::of(assessment), record, self.tolerance).iter().map(growth));
        }
        for pair in &self.faster {
            rises.push(growth(pair));
            assessment.add_finding(Finding {
                sites: Vec::from_iter(pair.0.site),
                ..self.finding(&growth(pair))
            });
        }
        for rise in &self.comparison.rises {
            let old = self.record.map_or(&[][..], |record| record.places(&rise.line));
            let places = self.figures.risen_places(&rise.line, rise.figure, rise.excess(), old);
            let site = places.first().and_then(|place| assessment.list_example(place, rise.figure));
            let sites = Vec::from_iter(site);
            assessment.add_finding(Finding { sites, ..self.finding(rise) });
        }
        if let Some(warning) = first_warning(assessment).filter(|_| self.has_new_warning) {
            assessment.add_finding(Finding {
                sites: warning.sites.clone(),
                ..Finding::new(Problem::NewWarning)
            });
        }
        if !self.has_new_warning {
            self.base.mark_old_warnings(assessment);
        }
        let shifts = rises.iter().chain(&self.comparison.rises).chain(&self.comparison.falls);
        assessment.details.base = Some(BaseReport {
            commit: self.base.commit.clone(),
            is_compared: self.record.is_some(),
            is_unmeasured: is_known && !is_recorded && assessment.is(Verdict::Pass),
            changes: shifts.map(change).collect(),
        });
    }

    fn finding(&self, rise: &Shift) -> Finding {
        let (limit, set_at) = (rise.was.unwrap_or(0.0), base::short(&self.base.commit).to_owned());
        let breach = Breach { figure: rise.figure, measured: rise.now, limit, set_at };
        Finding::new(Problem::OverBase { line: Arc::clone(&rise.line), breach })
    }
}

/// Returns the leaks that a record lacks or has at a lower rate, each with that rate.
fn faster(leaks: &[Leak], record: &Record, tolerance: f64) -> Vec<(Leak, f64)> {
    let is_gone = |old: &&Leak| !leaks.iter().any(|leak| leak.is_of(old));
    let compare = |leak: &Leak| match record.leaks.iter().find(|old| old.is_of(leak)) {
        Some(old) => (!leak.is_within(old, tolerance)).then(|| (leak.clone(), old.rate())),
        None if record.leaks.iter().filter(is_gone).any(|old| leak.is_like(old, tolerance)) => None,
        None => Some((leak.clone(), 0.0)),
    };
    leaks.iter().filter_map(compare).collect()
}

/// The rate of a resource is a number of things, like `allocations`.
fn growth((leak, was): &(Leak, f64)) -> Shift {
    let line =
        Arc::new(LineName { function: leak.function.clone(), type_name: leak.type_name.clone() });
    let figure = if leak.resource.is_some() { Figure::Allocations } else { Figure::Growth };
    Shift { line, figure, was: Some(*was), now: leak.rate() }
}

fn change(shift: &Shift) -> Change {
    let LineName { function, type_name } = LineName::clone(&shift.line);
    Change {
        function,
        type_name,
        figure: shift.figure,
        was: shift.was.unwrap_or(0.0),
        now: shift.now,
    }
}
