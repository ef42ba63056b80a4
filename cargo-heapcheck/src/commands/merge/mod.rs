//! `cargo heapcheck merge` gives one verdict from the reports of several partitions.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::cli::MergeOptions;
use super::suite;
use crate::model::error::usage;
use crate::model::partition::{Partition, Scheme};
use crate::model::status::Status;
use crate::model::verdict::Verdict;
use crate::plan::config;
use crate::plan::source::Source;
use crate::report::json::{Report, ReportPartition};
use crate::report::outputs::Outputs;
use crate::report::schema::Check;
use crate::report::terminal::Terminal;

/// The most missing partitions that an error names.
const MOST_NAMED: usize = 10;

pub fn perform(options: &MergeOptions, terminal: &Terminal) -> Result<Status> {
    // The inputs are read first, because an output may be one of them.
    let mut reports = Vec::new();
    for path in &options.reports {
        let source = Source::read(path)?;
        reports.push((path.as_path(), Report::parse(&source.path, &source.text)?));
    }
    let report = merged(reports)?;
    let outputs = Outputs::create(options.output.paths())?;
    // One share may be empty. All of them together are held to what a whole run is.
    if report.checks.iter().all(|check| check.verdict == Verdict::Skipped) {
        outputs.write(&report, &config::nearest_folder())?;
        return Err(usage(
            "no check was selected in any of these reports\nhelp: `cargo heapcheck --list` with the partitions' filters shows what they select",
        ));
    }
    for check in &report.checks {
        terminal.verdict(check);
    }
    outputs.conclude(&report, &config::nearest_folder(), terminal, suite::status(&report.checks))
}

/// Returns one report with the checks of all, and the time of the slowest.
fn merged(reports: Vec<(&Path, Report)>) -> Result<Report> {
    require_every_partition(&reports)?;
    let seconds = reports.iter().map(|(_, report)| report.seconds).fold(0.0, f64::max);
    let mut checks: Vec<Check> =
        reports.into_iter().flat_map(|(_, report)| report.checks).collect();
    checks.sort_by(|a, b| a.name.cmp(&b.name));
    // Every partition reports a target that did not build, or that has a harness of its own.
    checks.dedup_by(|a, b| {
        a.name == b.name
            && a.reason == b.reason
            && a.iterations.is_none()
            && matches!(a.verdict, Verdict::Error | Verdict::Skipped)
    });
    Ok(Report::new(checks, Duration::try_from_secs_f64(seconds).unwrap_or_default()))
}

/// One way of dividing one selection. Its partitions together cover the selection.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Division<'a> {
    scheme: Scheme,
    count: u64,
    /// The fingerprint of the selection.
    selection: &'a str,
}

/// Refuses the reports unless they have each partition of a division exactly once.
fn require_every_partition(reports: &[(&Path, Report)]) -> Result<()> {
    let mut divisions: BTreeMap<Division, BTreeMap<u64, &Path>> = BTreeMap::new();
    for (path, report) in reports {
        let Some(ReportPartition { partition, selection }) = &report.partition else { continue };
        let division = Division { scheme: partition.scheme, count: partition.count, selection };
        if let Some(other) = divisions.entry(division).or_default().insert(partition.index, path) {
            let (other, path) = (other.display(), path.display());
            return Err(usage(format!(
                "{other} and {path} are both partition {partition}\nhelp: give each partition's report once"
            )));
        }
    }
    for (&Division { scheme, count, .. }, present) in &divisions {
        let absent = (1..=count).filter(|index| !present.contains_key(index)).take(MOST_NAMED);
        let absent: Vec<String> =
            absent.map(|index| Partition { scheme, index, count }.to_string()).collect();
        if absent.is_empty() {
            continue;
        }
        let help = if divisions.len() > 1 {
            "these reports do not all divide the same tests in the same way; make them from one commit, with the same flags"
        } else {
            "a verdict needs the report of every partition; see whether its job ran"
        };
        let paths = Vec::from_iter(present.values().map(|path| path.display().to_string()));
        return Err(usage(format!(
            "partition {} is missing beside {}\nhelp: {help}",
            absent.join(", "),
            paths.join(", ")
        )));
    }
    Ok(())
}
