//! How a process ended, as a number and as a phrase.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// Returns the status, or 128 plus the signal, as a shell does.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}

/// Returns a phrase such as "exited with status 3" or "was killed by SIGABRT".
pub fn describe_end(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!("was killed by {name}"),
            None => format!("was killed by signal {signal}"),
        },
        None => format!("exited with status {}", exit_code(status)),
    }
}
