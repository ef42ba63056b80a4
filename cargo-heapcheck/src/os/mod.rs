//! What every stage needs from the operating system: files, signals, child processes and `/proc`.

pub mod capture;
pub mod child;
pub mod clock;
pub mod files;
pub mod gate;
pub mod interrupt;
pub mod job_slots;
pub mod mapped_files;
pub mod orphans;
pub mod parallel;
#[cfg(feature = "probe")]
pub mod perf;
pub mod port;
#[cfg(feature = "probe")]
pub mod probing;
pub mod process;
pub mod ptrace;
pub mod supervisor;
pub mod usage;
pub mod waiting;
pub mod watchdog;
