//! Takes the patches out of a process, and has the tracer give its memory back.
//!
//! All that this needs is in the process itself, so it can also clean up after another command.

use std::os::unix::fs::FileExt;
use std::path::Path;

use super::islands::patches_in;
use super::target::Target;
use crate::model::error::MeasureError;
use crate::observe::binaries::Binaries;
use crate::observe::symbols::Symbols;
use crate::os::guard;

/// Gives each patched function its own bytes back. A thread that is in a hook finishes it.
pub fn unpatch(target: &mut Target) -> Result<(), MeasureError> {
    let mut patches = Vec::new();
    for mapping in target.memory.layout()? {
        patches.extend(patches_in(&mapping, &target.memory).into_iter().flatten());
    }
    patches.retain(|patched| patched.start(&target.memory) == Some(patched.jump));
    if patches.is_empty() {
        return Ok(());
    }
    let file = target.memory.open_for_writing()?;
    target.when_stopped(|_, _, _| {
        for patched in &patches {
            file.write_all_at(&patched.own_bytes, patched.function)?;
        }
        Ok(Some(()))
    })
}

/// Runs this process as the guard of the process that `argument` names.
pub fn serve_as_guard(argument: &str) -> anyhow::Result<()> {
    let process = guard::await_turn(argument)?;
    let symbols = Symbols::new(Path::new("/"));
    let binaries = Binaries::new(&symbols);
    let detach = || {
        let mut target = Target::open(process.pid, &binaries)?;
        unpatch(&mut target)?;
        target.start_tracer(None)
    };
    let has_failed = process.is_running() && detach().is_err();
    anyhow::ensure!(!has_failed || !process.is_running(), "the tracer is still in the process");
    Ok(())
}
