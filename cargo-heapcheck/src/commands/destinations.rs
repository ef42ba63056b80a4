//! Refuses a command line on which one output would destroy another, an input or a recording.

use std::path::{Path, PathBuf};

use anyhow::Result;

#[cfg(feature = "recording")]
use super::cli::recordings::RecordingCommand;
use super::cli::{
    AcceptOptions, BisectOptions, OutputOptions, RunOptions, Subcommand, WatchOptions,
};
use super::record;
use crate::model::error::usage;
use crate::os::files::FileIdentity;

/// A flag, and the path that it is given, if any.
type Flag<'a> = (&'static str, &'a Option<PathBuf>);

const RECORD: &str = "--record";
const CONFIG_FILE: &str = "--config-file";

/// Fails if the subcommand's files get in each other's way. It runs before any of them is opened.
pub fn validate(subcommand: &Subcommand) -> Result<()> {
    match subcommand {
        Subcommand::All(options)
        | Subcommand::Test(options)
        | Subcommand::Bisect(BisectOptions { checks: options, .. })
        | Subcommand::Accept(AcceptOptions { checks: options, .. }) => of_checks(
            &options.output,
            &options.execution.record.record,
            &options.limits.config_file,
        ),
        Subcommand::Loop(options) => of_checks(
            &options.output,
            &options.execution.record.record,
            &options.limits.config_file,
        ),
        Subcommand::Run(RunOptions { program: options, .. })
        | Subcommand::Watch(WatchOptions { program: options, .. }) => {
            of_checks(&options.output, &options.record.record, &options.config_file)
        }
        Subcommand::Merge(options) => {
            // The merged report has all that its inputs have, so it alone may replace one.
            let [_report, others @ ..] = results(&options.output);
            require_apart(&results(&options.output), &[])?;
            let inputs = options.reports.iter().map(|path| ("a report to merge", path.as_path()));
            require_apart(&others, &Vec::from_iter(inputs))
        }
        #[cfg(feature = "probe")]
        Subcommand::Probe(command) => {
            let options = command.options();
            require_apart(&[("--report", &options.report), (RECORD, &options.record)], &[])
        }
        #[cfg(feature = "recording")]
        Subcommand::Recording(RecordingCommand::Export(options)) => {
            require_apart(&[("--output", &options.output)], &[])
        }
        _ => Ok(()),
    }
}

fn results(output: &OutputOptions) -> [Flag<'_>; 3] {
    [("--report", &output.report), ("--junit", &output.junit), ("--summary", &output.summary)]
}

fn of_checks(
    output: &OutputOptions,
    record: &Option<PathBuf>,
    config_file: &Option<PathBuf>,
) -> Result<()> {
    let inputs = Vec::from_iter(config_file.as_deref().map(|path| (CONFIG_FILE, path)));
    require_apart(&[&results(output)[..], &[(RECORD, record)]].concat(), &inputs)
}

/// Fails unless each output has a file to itself. Each input comes with the words that name it.
fn require_apart(outputs: &[Flag], inputs: &[(&str, &Path)]) -> Result<()> {
    let mut taken =
        Vec::from_iter(inputs.iter().map(|&(name, path)| (name, FileIdentity::of(path))));
    for &(flag, path) in outputs {
        // A terminal, a pipe or `/dev/null` takes one output after another.
        let Some(path) = path.as_deref().filter(|path| path.is_file() || !path.exists()) else {
            continue;
        };
        let (name, identity) = (path.display(), FileIdentity::of(path));
        if let Some((other, _)) = taken.iter().find(|(_, other)| *other == identity) {
            return Err(usage(format!(
                "{other} and {flag} are the same file, {name}\nhelp: give {flag} a file of its own"
            )));
        }
        if flag != RECORD && record::is_recording(path) {
            return Err(usage(format!(
                "{flag} would replace the recording {name}\nhelp: choose another name, or remove it"
            )));
        }
        taken.push((flag, identity));
    }
    Ok(())
}
