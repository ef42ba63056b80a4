//! Handles the signals that end a probe, and sends those that end its command.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::Signal;
use signal_hook::consts::{SIGALRM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXCPU};

use crate::os::process::Identity;

/// Has the signals that would suspend or kill the command, apart from the usual interrupts, set a
/// flag instead.
pub fn set_flag_on_stop_signals(flag: &Arc<AtomicBool>) -> io::Result<()> {
    for signal in [SIGTSTP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU] {
        signal_hook::flag::register(signal, Arc::clone(flag))?;
    }
    Ok(())
}

/// Sends `SIGTERM` to each process.
pub fn terminate(processes: &[Identity]) {
    for process in processes {
        process.signal(Signal::TERM);
    }
}

/// Sends `SIGKILL` to each process.
pub fn kill(processes: &[Identity]) {
    for process in processes {
        process.signal(Signal::KILL);
    }
}
