//! Wraps what the other folders need from the operating system: files, signals, child processes,
//! `/proc` and `ptrace`.

pub mod arch;
pub mod capture;
pub mod child;
pub mod clock;
pub mod files;
pub mod gate;
pub mod guard;
pub mod injection;
pub mod interrupt;
pub mod job_slots;
pub mod launch;
pub mod mapped_files;
pub mod mappings;
pub mod memory;
pub mod memory_limit;
pub mod mmap;
pub mod orphans;
pub mod parallel;
#[cfg(feature = "probe")]
pub mod perf;
pub mod port;
pub mod privileges;
#[cfg(feature = "probe")]
pub mod probing;
pub mod process;
pub mod ptrace;
mod register_sets;
pub mod sockets;
pub mod supervisor;
pub mod untraced;
pub mod usage;
pub mod waiting;
pub mod watchdog;
