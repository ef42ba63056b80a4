//! Ctrl-C and its relatives. They only set a flag, so that every stage cleans up on its way out.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::model::error::Interrupted;

/// The longest that any wait goes without looking at the flag.
pub const TICK: Duration = Duration::from_millis(10);

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub fn install() -> std::io::Result<()> {
    // `nohup` ignores SIGHUP, and a handler would undo that for us and for the traced program.
    let hangup = (!super::process::ignores(SIGHUP)).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup) {
        signal_hook::flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
    }
    Ok(())
}

pub fn check() -> Result<(), Interrupted> {
    match SIGNAL.load(Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Interrupted { signal: signal as i32 }),
    }
}
