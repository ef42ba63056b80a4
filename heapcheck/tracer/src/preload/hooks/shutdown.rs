//! Lets the command see a process just before it shuts down, since that drops all that it holds.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::command_wait;
use crate::ledger::Occasion;
use crate::preload::next::next_functions;
use crate::preload::process;

next_functions! {
    SIGACTION = c"sigaction": fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
    SIGNAL = c"signal": fn(c_int, usize) -> usize;
}

type Handler = unsafe extern "C" fn(c_int, *mut c_void, *mut c_void);

/// The program's own handlers of `SIGINT` and `SIGTERM`.
static HANDLERS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

static HAS_WAITED: AtomicBool = AtomicBool::new(false);

fn handler_of(signal: c_int) -> Option<&'static AtomicUsize> {
    HANDLERS.get([libc::SIGINT, libc::SIGTERM].iter().position(|&known| known == signal)?)
}

unsafe extern "C" fn handle(signal: c_int, details: *mut c_void, context: *mut c_void) {
    if !HAS_WAITED.swap(true, Relaxed) {
        command_wait::await_look(Occasion::Shutdown);
    }
    if let Some(own) = handler_of(signal) {
        // SAFETY: the program has given this handler for this signal. One that takes fewer arguments
        // ignores the others.
        unsafe {
            core::mem::transmute::<usize, Handler>(own.load(Relaxed))(signal, details, context);
        }
    }
}

/// Calls `install` with what stands in for a handler. That returns the handler before, and so does
/// this, as the program knows it.
fn replace(signal: c_int, handler: Option<usize>, install: impl FnOnce(usize) -> usize) -> usize {
    let (wanted, ours) = (handler.unwrap_or(libc::SIG_DFL), handle as Handler as usize);
    let Some(own) = handler_of(signal).filter(|_| process::options().wait_at_exit) else {
        return install(wanted);
    };
    let earlier = own.load(Relaxed);
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN, libc::SIG_ERR, ours].contains(&wanted);
    if is_function {
        own.store(wanted, Relaxed);
    }
    let before = install(if is_function { ours } else { wanted });
    if before == ours { earlier } else { before }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn signal(signal: c_int, handler: usize) -> usize {
    // SAFETY: the program guarantees the handler, and ours only adds a wait.
    replace(signal, Some(handler), |handler| unsafe { SIGNAL.get()(signal, handler) })
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn sigaction(
    signal: c_int,
    action: *const libc::sigaction,
    before: *mut libc::sigaction,
) -> c_int {
    // SAFETY: the program guarantees that both pointers are null or valid.
    unsafe {
        let (action, mut result) = (action.as_ref().copied(), 0);
        let earlier = replace(signal, action.map(|action| action.sa_sigaction), |sa_sigaction| {
            let action = action.map(|action| libc::sigaction { sa_sigaction, ..action });
            let pointer = action.as_ref().map_or(core::ptr::null(), core::ptr::from_ref);
            result = SIGACTION.get()(signal, pointer, before);
            before.as_ref().filter(|_| result == 0).map_or(0, |before| before.sa_sigaction)
        });
        if let Some(before) = before.as_mut().filter(|_| result == 0) {
            before.sa_sigaction = earlier;
        }
        result
    }
}
