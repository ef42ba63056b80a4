//! `cargo heapcheck run`.

use anyhow::Result;

use super::cli::RunOptions;
use super::program::Program;
use crate::drive::CheckSpec;
use crate::model::checks::RunCheck;
use crate::model::error::usage;
use crate::model::settings::Settings;
use crate::model::status::Status;
use crate::model::verdict::Kind;
use crate::report::terminal::Terminal;

pub fn perform(options: &RunOptions, terminal: &Terminal) -> Result<Status> {
    if options.program.budgets.growth.is_some() {
        return Err(usage(
            "growth is per iteration, and a run has only one\nhelp: --live limits what it keeps",
        ));
    }
    let program = Program::open(&options.program, terminal)?;
    let (name, launch, arguments) = program.launch()?;
    let settings = program.settings();
    let settings = Settings { time: options.time.unwrap_or(settings.time), ..settings };
    let check = launch.map(|launch| RunCheck { name: name.clone(), launch, arguments, settings });
    program.check(&name, Kind::Run, check.as_ref().map(CheckSpec::Run))
}
