//! `cargo heapcheck merge`.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::suite;
use crate::commands::cli::MergeOptions;
use crate::model::error::usage;
use crate::model::partition::Partition;
use crate::model::status::Status;
use crate::model::verdict::Verdict;
use crate::plan::config;
use crate::plan::source::Source;
use crate::report::json::Report;
use crate::report::outputs::Outputs;
use crate::report::schema::Check;
use crate::report::terminal::Terminal;

const MOST_NAMED: usize = 10;

pub fn perform(options: &MergeOptions, terminal: &Terminal) -> Result<Status> {
    // Read first: an output may be one of the inputs.
    let read =
        options.reports.iter().map(|path| Ok((&**path, Report::parse(&Source::read(path)?)?)));
    let report = merged(read.collect::<Result<_>>()?)?;
    let outputs = Outputs::create(&options.output)?;
    report.checks.iter().for_each(|check| terminal.verdict(check));
    outputs.conclude(&report, &config::nearest_folder(), terminal, suite::status(&report.checks))
}

fn merged(reports: Vec<(&Path, Report)>) -> Result<Report> {
    require_every_share(&reports)?;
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

fn require_every_share(reports: &[(&Path, Report)]) -> Result<()> {
    let mut divisions: BTreeMap<_, BTreeMap<u64, &Path>> = BTreeMap::new();
    for (path, share) in
        reports.iter().filter_map(|(path, it)| Some((*path, it.partition.as_ref()?)))
    {
        let Partition { scheme, index, count } = share.partition;
        if let Some(other) =
            divisions.entry((scheme, count, &share.selection)).or_default().insert(index, path)
        {
            let (other, path) = (other.display(), path.display());
            return Err(usage(format!(
                "{other} and {path} are both partition {}\nhelp: give each partition's report once",
                share.partition
            )));
        }
    }
    for (&(scheme, count, _), present) in &divisions {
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
