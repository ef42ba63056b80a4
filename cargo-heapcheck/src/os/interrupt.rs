//! Catches the signals that end the command. They only set a flag, so that every stage cleans up on
//! its way out.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::process;
use crate::model::error::Interrupted;

/// The longest that any wait goes without looking at the flag.
pub const TICK: Duration = Duration::from_millis(10);

/// The number of the latest signal that was caught, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Installs the signal handlers.
pub fn install() -> std::io::Result<()> {
    let mut signals = vec![SIGINT, SIGTERM, SIGQUIT];
    // `nohup` ignores SIGHUP, and a handler would undo that for us and for the traced program.
    if !process::ignores(SIGHUP) {
        signals.push(SIGHUP);
    }
    for signal in signals {
        signal_hook::flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
    }
    Ok(())
}

/// Returns the signal that has been caught, if any, and forgets it.
pub fn take() -> Option<i32> {
    Some(SIGNAL.swap(0, Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}

/// Fails if one of the signals has been caught.
pub fn check() -> Result<(), Interrupted> {
    match SIGNAL.load(Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Interrupted { signal: signal as i32 }),
    }
}
