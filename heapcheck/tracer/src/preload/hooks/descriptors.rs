//! Hooks for the functions that open and close descriptors. They only supply stacks: the command
//! counts descriptors in `/proc`, so one that comes or goes another way is not missed.

use core::ffi::c_int;

use super::pass_through::{HookedCall, pass_through_hooks};
use crate::ledger::resources::FDS;
use crate::preload::arch::Caller;
use crate::preload::{errno, resources};

pass_through_hooks! {
    on_open:
        open, open64, openat, openat64, __open_2, __open64_2, __openat_2, __openat64_2, creat,
        creat64, socket, accept, accept4, dup, dup2, dup3, eventfd, epoll_create, epoll_create1,
        timerfd_create, signalfd, inotify_init, inotify_init1, memfd_create, shm_open, mkstemp,
        mkstemp64, mkostemp, mkostemp64, posix_openpt;
    on_fcntl: fcntl, fcntl64;
    on_pipe: pipe, pipe2;
    on_socketpair: socketpair;
    on_fopen: fopen, fopen64, tmpfile, tmpfile64;
    on_opendir: opendir;
    on_close: close;
    on_fclose: fclose;
    on_closedir: closedir;
}

/// Handles a function that returns a new descriptor.
fn on_open(call: HookedCall) -> usize {
    let caller = call.caller();
    let result = call.forward();
    track_open(result as c_int, caller);
    result
}

/// Handles `fcntl`, two of whose commands return a new descriptor.
fn on_fcntl(call: HookedCall) -> usize {
    match call.argument(1) as c_int {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => on_open(call),
        _ => call.forward(),
    }
}

/// Handles a function that opens a pipe.
///
/// # Safety
/// The call must be one of `pipe` or `pipe2`.
unsafe fn on_pipe(call: HookedCall) -> usize {
    // SAFETY: both functions store the descriptors behind their first argument.
    unsafe { open_pair(call, 0) }
}

/// Handles the function that opens two connected sockets.
///
/// # Safety
/// The call must be one of `socketpair`.
unsafe fn on_socketpair(call: HookedCall) -> usize {
    // SAFETY: `socketpair` stores the descriptors behind its fourth argument.
    unsafe { open_pair(call, 3) }
}

/// Forwards a call that opens two descriptors, and tracks both.
///
/// # Safety
/// If the function returns 0, it must have stored the descriptors behind the argument `number`.
unsafe fn open_pair(call: HookedCall, number: usize) -> usize {
    let (pair, caller) = (call.argument(number) as *const [c_int; 2], call.caller());
    let result = call.forward();
    if result as c_int == 0 {
        // SAFETY: the call has succeeded, so it has just written the pair.
        for descriptor in unsafe { *pair } {
            track_open(descriptor, caller);
        }
    }
    result
}

/// Handles a function that opens a stream.
///
/// # Safety
/// The call must be one of `fopen` or `tmpfile`, or of their 64-bit forms.
unsafe fn on_fopen(call: HookedCall) -> usize {
    let caller = call.caller();
    let stream = call.forward();
    // SAFETY: these functions return null or an open stream.
    track_open(unsafe { descriptor_of_stream(stream as _) }, caller);
    stream
}

/// Handles the function that opens a directory.
///
/// # Safety
/// The call must be one of `opendir`.
unsafe fn on_opendir(call: HookedCall) -> usize {
    let caller = call.caller();
    let directory = call.forward();
    // SAFETY: `opendir` returns null or an open directory.
    track_open(unsafe { descriptor_of_directory(directory as _) }, caller);
    directory
}

/// Handles the function that closes a descriptor.
fn on_close(call: HookedCall) -> usize {
    track_close(call.argument(0) as c_int, call.caller());
    call.forward()
}

/// Handles the function that closes a stream.
///
/// # Safety
/// The call must be one of `fclose`.
unsafe fn on_fclose(call: HookedCall) -> usize {
    // SAFETY: the program guarantees an open stream, and the real call has not closed it yet.
    track_close(unsafe { descriptor_of_stream(call.argument(0) as _) }, call.caller());
    call.forward()
}

/// Handles the function that closes a directory.
///
/// # Safety
/// The call must be one of `closedir`.
unsafe fn on_closedir(call: HookedCall) -> usize {
    // SAFETY: the program guarantees an open directory, and the real call has not closed it yet.
    track_close(unsafe { descriptor_of_directory(call.argument(0) as _) }, call.caller());
    call.forward()
}

/// Marks a descriptor as held, unless it is the negative result of a failed call.
fn track_open(descriptor: c_int, caller: Caller) {
    if descriptor >= 0 {
        resources::track_unshared(caller, |table, attribution| {
            table.acquire(FDS, descriptor as u64, 0, attribution)
        });
    }
}

fn track_close(descriptor: c_int, caller: Caller) {
    resources::track_unshared(caller, |table, attribution| {
        table.release_handle(FDS, descriptor as u64, attribution)
    });
}

/// Returns a stream's descriptor, or -1 if it has none.
///
/// # Safety
/// `stream` must be null or an open stream.
unsafe fn descriptor_of_stream(stream: *mut libc::FILE) -> c_int {
    if stream.is_null() {
        return -1;
    }
    // SAFETY: the stream is open. If it has no descriptor, the call only sets `errno`.
    errno::preserve(|| unsafe { libc::fileno(stream) })
}

/// Returns a directory's descriptor, or -1 for null.
///
/// # Safety
/// `directory` must be null or an open directory.
unsafe fn descriptor_of_directory(directory: *mut libc::DIR) -> c_int {
    if directory.is_null() {
        return -1;
    }
    // SAFETY: the directory is open.
    unsafe { libc::dirfd(directory) }
}
