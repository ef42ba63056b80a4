//! What is kept of the checks at a base revision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::leaks::{self, Leak};
use crate::judge::assessment::Assessment;
use crate::judge::baseline::{BaselineFigures, Figures, Lines, Range, function_of};
use crate::model::baseline::LineName;
use crate::model::finding::{Finding, FindingKind};
use crate::model::outcome::Details;
use crate::model::process_report::ProcessReport;

#[derive(Default, Serialize, Deserialize)]
pub struct Base {
    pub commit: String,
    /// The name of every check that it has, measured or not.
    pub known: BTreeSet<String>,
    pub records: BTreeMap<String, Record>,
}

/// One check at the base.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    lines: Vec<(Arc<LineName>, Figures<Range>)>,
    /// The figures of each place in the source that a line stands for.
    places: Vec<(Arc<LineName>, Vec<Figures<f64>>)>,
    pub(super) leaks: Vec<Leak>,
    pub(super) warnings: Vec<Warning>,
    /// Whether its figures may depend on the variables of the environment.
    pub depends_on_machine: bool,
}

/// A warning's kind, and the function and type that it is about.
type Warning = (FindingKind, Option<LineName>);

impl Base {
    /// Marks the warnings of a check that any check of the base has too.
    pub(super) fn mark_old_warnings(&self, assessment: &mut Assessment) {
        let Details { findings, processes, .. } = &mut assessment.details;
        for finding in findings.iter_mut().filter(|finding| is_warning(finding)) {
            let warning = warning(finding, processes);
            finding.is_old = self.records.values().any(|record| record.warnings.contains(&warning));
        }
    }

    /// Returns the functions that leak in any of its checks. A test that is new or renamed may meet them.
    pub fn leaking_functions(&self) -> BTreeSet<String> {
        leaks::functions(self.records.values().flat_map(|record| &record.leaks))
    }

    /// Returns the functions whose leaks in a check are old ones under a new name.
    pub fn renamed_leaks(&self, assessment: &Assessment, tolerance: f64) -> BTreeSet<String> {
        let now = leaks::of(assessment);
        let records = match self.records.get(&assessment.details.name) {
            Some(own) => vec![own],
            None => self.records.values().collect(),
        };
        let old = records.iter().flat_map(|record| &record.leaks);
        let gone = Vec::from_iter(old.filter(|old| !now.iter().any(|leak| leak.is_of(old))));
        // In a new check, only the type shows that it is the same leak.
        let is_same = |leak: &Leak, old: &Leak| {
            leak.is_like(old, tolerance)
                && (self.known.contains(&assessment.details.name)
                    || leak.type_name == old.type_name)
        };
        leaks::functions(now.iter().filter(|leak| gone.iter().any(|old| is_same(leak, old))))
    }
}

impl Record {
    /// Returns the record of a check from its runs in several processes, unless none has figures.
    pub fn of(runs: Vec<Assessment>) -> Option<Self> {
        let leaks = leaks::of(runs.first()?);
        let mut warnings = Vec::new();
        for Details { findings, processes, .. } in runs.iter().map(|run| &run.details) {
            let own = findings.iter().filter(|finding| is_warning(finding));
            warnings.extend(own.map(|finding| warning(finding, processes)));
        }
        let all = runs.into_iter().filter_map(|run| run.figures);
        let figures = all.reduce(|mut first: BaselineFigures, other| {
            first.merge(other);
            first
        })?;
        let depends_on_machine =
            figures.examples.keys().any(|line| figures.depends_on_machine(line));
        let places = figures.examples.iter().map(|(line, places)| {
            (Arc::clone(line), places.iter().map(|place| place.figures).collect())
        });
        Some(Self {
            places: places.collect(),
            lines: figures.profile.lines().into_iter().collect(),
            leaks,
            warnings,
            depends_on_machine,
        })
    }

    pub(super) fn places(&self, line: &LineName) -> &[Figures<f64>] {
        let places = self.places.iter().find(|(name, _)| **name == *line);
        places.map_or(&[], |(_, places)| places)
    }

    pub(super) fn lines(&self) -> Lines {
        self.lines.iter().cloned().collect()
    }
}

impl Assessment {
    /// Returns the functions that leak in it.
    pub fn leaking_functions(&self) -> BTreeSet<String> {
        leaks::functions(&leaks::of(self))
    }
}

pub(super) fn first_warning(assessment: &Assessment) -> Option<&Finding> {
    assessment.details.findings.iter().find(|finding| is_warning(finding))
}

/// Lost blocks in a single run count as a warning.
fn is_warning(finding: &Finding) -> bool {
    finding.kind().is_warning() || finding.kind() == FindingKind::Lost
}

fn warning(finding: &Finding, processes: &[ProcessReport]) -> Warning {
    let site = finding.sites.first().map(|share| &processes[share.process].sites[share.site]);
    let line = site.map(|site| LineName {
        function: function_of(&site.stack),
        type_name: site.type_name.clone(),
    });
    (finding.kind(), line)
}
