//! The names by which the command and the tracer find each other.
//!
//! Each check preloads the tracer under a path of its own, `N-OPTIONS.heapcheck.so`, and listens on
//! a socket beside it. That path is all that a process needs to hand its ledger over.

use core::ffi::CStr;

/// The end of the path of any heapcheck tracer.
pub const TRACER_SUFFIX: &str = ".heapcheck.so";

/// The file that the checks' paths are links to.
pub const TRACER_FILE: &str = "tracer.heapcheck.so";

/// The options that apply to every process from its start. They are encoded in the tracer's path,
/// as the hexadecimal digit before [`TRACER_SUFFIX`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TracerOptions {
    /// Write every allocation and release to the judge's ring.
    pub events: bool,
    /// Wait at a normal exit, for a scan of the heap.
    pub wait_at_exit: bool,
    /// Write every allocation and release to the recorder's ring.
    pub record: bool,
    /// Track resources other than blocks, and owners.
    pub resources: bool,
}

impl TracerOptions {
    /// Encodes the options as one hexadecimal digit.
    pub fn digit(self) -> u32 {
        u32::from(self.events)
            | u32::from(self.wait_at_exit) << 1
            | u32::from(self.record) << 2
            | u32::from(self.resources) << 3
    }

    /// Decodes the options from the path of a tracer. All are off if the path has no digit.
    pub fn of(tracer_path: &[u8]) -> Self {
        let last = tracer_path.strip_suffix(TRACER_SUFFIX.as_bytes()).and_then(<[u8]>::last);
        let digit = last.and_then(|&last| char::from(last).to_digit(16)).unwrap_or(0);
        Self {
            events: digit & 1 != 0,
            wait_at_exit: digit & 2 != 0,
            record: digit & 4 != 0,
            resources: digit & 8 != 0,
        }
    }
}

/// The suffix that turns the tracer's path into that of the socket which receives ledgers.
pub const SOCKET_SUFFIX: &str = "ck";

/// The suffix that turns it into the path of a link to a folder. While that link exists, the
/// programs below the folder wait at their exits.
pub const WATCHED_SUFFIX: &str = ".watched";

/// The longest path of a tracer: the socket's must fit `sockaddr_un`.
pub const LONGEST_TRACER_PATH: usize = 107 - SOCKET_SUFFIX.len();

/// The variable that makes the first process call `main` repeatedly. The tracer removes it.
pub const REPEAT_VARIABLE: &CStr = c"HEAPCHECK_REPEAT";

/// The variable with the link-time address, in hexadecimal, of a function of libtest that is to be
/// repeated in place of `main`. The tracer removes it.
pub const REPEATED_FUNCTION_VARIABLE: &CStr = c"HEAPCHECK_REPEATED_FUNCTION";

/// The variable with the link-time addresses of the functions that shut an async runtime down, in
/// hexadecimal and with commas between them. The tracer removes it.
pub const DETOURS_VARIABLE: &CStr = c"HEAPCHECK_DETOURS";

/// The most addresses in that variable.
pub const MOST_DETOURS: usize = 4;

/// The mode that repeats on the main thread, so that thread-locals last. It fills the first
/// iterations' new blocks with a pattern, so that a zero written to spare capacity is a change.
pub const REPEAT_ON_ONE_THREAD: &CStr = c"one-thread";

/// The mode that runs the test as libtest would: on a new thread, with new blocks left unfilled.
pub const REPEAT_ON_NEW_THREADS: &CStr = c"new-threads";

/// The mode for a `main` that is not libtest's. New blocks are filled, and no thread is refused.
pub const REPEAT_OWN_HARNESS: &CStr = c"own-harness";

/// The mode that is like [`REPEAT_OWN_HARNESS`], except that a call of `exit` on the main thread
/// ends only the iteration.
pub const REPEAT_PAST_EXIT: &CStr = c"past-exit";

/// The version of the `heapcheck` library's interface that this tracer serves.
pub const LIBRARY_VERSION: u32 = 1;

/// The start of the file name of a tracer that the command loads into a running process.
pub const ATTACHED_PREFIX: &str = "attached-";

/// The function with which such a tracer starts over. It takes its new path, or null to stay idle.
pub const RESTART_FUNCTION: &str = "heapcheck_restart";
