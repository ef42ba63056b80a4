//! Writes a subcommand's result to standard output.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Result;

/// Calls `write` with a buffer around `out`. A reader that stops early, as `head` does, is no error.
pub fn to_standard_output<T: Default>(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> Result<T>,
) -> Result<T> {
    let mut out = BufWriter::new(out);
    let result = write(&mut out).and_then(|value| {
        out.flush()?;
        Ok(value)
    });
    match result {
        Err(error) if is_broken_pipe(&error) => Ok(T::default()),
        result => result,
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
