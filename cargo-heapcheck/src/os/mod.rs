//! What every stage needs from the operating system: files, signals, child processes and `/proc`.

pub mod capture;
pub mod child;
pub mod files;
pub mod gate;
pub mod interrupt;
pub mod job_slots;
pub mod launch;
pub mod orphans;
pub mod parallel;
pub mod perf;
pub mod port;
pub mod process;
pub mod ptrace;
pub mod supervisor;
pub mod usage;
pub mod waiting;
pub mod watchdog;
