//! Writes a recording while the checks run.
//!
//! One thread reads the events of all processes. A second symbolises their stacks and writes the
//! file, so that neither debug info nor the disk holds up a program. The checks only hand over
//! ledgers.

mod batch;
mod batch_writer;
mod event_loop;
mod handle;
mod live_blocks;
mod notable;
mod peak;
mod process_recorder;
mod recorded;
mod row_sink;
mod sampled;
mod samples;
mod settings;
mod stack_writer;
mod sums;
mod writer;

use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, Result, anyhow};

pub use self::handle::RecorderHandle;
use self::row_sink::RowSink;
pub use self::writer::{PendingRecording, WriterOptions};
use super::control::SnapshotListener;
use crate::judge::rules::Rules;
use crate::observe::symbols::Symbols;

/// The number of batches that can wait for the disk before the programs have to wait too.
const MAX_QUEUED_BATCHES: usize = 256;

/// Runs `work`, and records the ledgers that it sends through the handle. `work` gets no handle if
/// the recorder cannot start. It must drop the handle and all its senders before it returns.
///
/// The socket for `cargo heapcheck snapshot` is put in `scratch`. Returns the result of `work`, and
/// a summary of what was recorded.
pub fn record<T>(
    recording: PendingRecording,
    scratch: &Path,
    symbols: &Symbols,
    rules: &Rules,
    work: impl FnOnce(Option<RecorderHandle>) -> T,
) -> (T, Result<String>) {
    let listener = match SnapshotListener::open(scratch) {
        Ok(listener) => listener,
        Err(error) => return (work(None), Err(error)),
    };
    let path = recording.path.display().to_string();
    let settings = recording.settings;
    let (handle, requests) = RecorderHandle::new(!settings.is_sampled);
    let (batch_sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            event_loop::run(
                RowSink::new(settings, symbols, rules, batch_sender),
                &requests,
                &listener,
            )
        });
        let writing = scope.spawn(move || batch_writer::run(recording, symbols, rules, batches));
        let result = work(Some(handle));
        let help =
            "check the room on that disk; a higher --record-threshold makes the file smaller";
        let summary = writing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .map_err(|error| anyhow!("{error:#}\nhelp: {help}"))
            .with_context(|| format!("cannot write the recording {path}"));
        (result, summary)
    })
}
