//! What every stage needs from the operating system: signals, child processes and `/proc`.

pub mod capture;
pub mod child;
pub mod interrupt;
pub mod orphans;
pub mod parallel;
pub mod process;
