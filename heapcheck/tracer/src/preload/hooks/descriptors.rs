//! The functions that open and close descriptors. They only supply stacks: the command counts
//! descriptors in `/proc`, so one that comes or goes another way is not missed.

use core::ffi::c_int;

use crate::ledger::resources::FDS;
use crate::preload::arch::Caller;
use crate::preload::holdings;
use crate::preload::next::passing_hooks;

fn opened(descriptor: c_int, caller: Caller) {
    if descriptor >= 0 {
        holdings::enter(caller, |book, origin| book.acquire(FDS, descriptor as u64, 0, origin));
    }
}

fn closing(descriptor: c_int, caller: Caller) {
    holdings::enter(caller, |book, origin| book.release_handle(FDS, descriptor as u64, origin));
}

/// # Safety
/// After a `result` of 0, `pair` must point to two descriptors.
unsafe fn opened_pair(result: usize, pair: usize, caller: Caller) {
    if result as c_int == 0 {
        // SAFETY: passed on to the caller.
        unsafe { *(pair as *const [c_int; 2]) }.into_iter().for_each(|it| opened(it, caller));
    }
}

/// # Safety
/// It must be null or an open stream.
unsafe fn of_stream(stream: usize) -> c_int {
    // SAFETY: passed on to the caller. A stream without a descriptor sets `errno`.
    unsafe {
        let errno = *libc::__errno_location();
        let descriptor = if stream == 0 { -1 } else { libc::fileno(stream as _) };
        *libc::__errno_location() = errno;
        descriptor
    }
}

/// # Safety
/// It must be null or an open directory.
unsafe fn of_directory(directory: usize) -> c_int {
    // SAFETY: passed on to the caller.
    if directory == 0 { -1 } else { unsafe { libc::dirfd(directory as _) } }
}

passing_hooks! {
    |arguments, caller, call|
    open open64 openat openat64 __open_2 __open64_2 __openat_2 __openat64_2 creat creat64 socket accept
    accept4 dup dup2 dup3 eventfd epoll_create epoll_create1 timerfd_create signalfd inotify_init
    inotify_init1 memfd_create shm_open mkstemp mkstemp64 mkostemp mkostemp64 posix_openpt => {
        let result = call();
        opened(result as c_int, caller);
        result
    }
    fcntl fcntl64 => {
        let result = call();
        if [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&(arguments[1] as c_int)) {
            opened(result as c_int, caller);
        }
        result
    }
    pipe pipe2 => {
        let result = call();
        opened_pair(result, arguments[0], caller);
        result
    }
    socketpair => {
        let result = call();
        opened_pair(result, arguments[3], caller);
        result
    }
    fopen fopen64 tmpfile tmpfile64 => {
        let result = call();
        opened(of_stream(result), caller);
        result
    }
    opendir => {
        let result = call();
        opened(of_directory(result), caller);
        result
    }
    close => {
        closing(arguments[0] as c_int, caller);
        call()
    }
    fclose => {
        closing(of_stream(arguments[0]), caller);
        call()
    }
    closedir => {
        closing(of_directory(arguments[0]), caller);
        call()
    }
}
