//! Describes how this process would start a program.

#![forbid(unsafe_code)]

use std::ffi::OsString;

use crate::model::launch::Launch;

/// Returns the launch of `program` in this process's own working directory and environment.
pub fn here(program: OsString) -> Launch {
    Launch { program, folder: ".".into(), environment: std::env::vars_os().collect() }
}

/// Returns a path by which other processes can start this process's executable while it runs. The
/// path has no spaces, wherever the executable is.
pub fn own_executable() -> String {
    format!("/proc/{}/exe", std::process::id())
}
