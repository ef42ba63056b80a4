//! The `cargo heapcheck` command.

#![forbid(unsafe_code)]

use std::process::ExitCode;

#[cfg(supported)]
fn main() -> ExitCode {
    cargo_heapcheck::main()
}

#[cfg(not(supported))]
fn main() -> ExitCode {
    eprintln!(
        "error: heapcheck cannot measure on {}: it needs Linux on x86-64 or aarch64 with glibc 2.28 or later\n\
         help: run it in a Linux container or CI job, such as the `rust` image",
        env!("HEAPCHECK_TARGET")
    );
    ExitCode::from(3)
}
