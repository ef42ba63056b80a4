//! Follows the threads of processes through their system calls, breakpoints, signals and forks.

mod event_loop;
mod observer;
mod threads;

pub use self::event_loop::run;
pub use self::observer::{Debuggee, Observer, StoppedThread};
