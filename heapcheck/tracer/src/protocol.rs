//! The names by which the command and the tracer find each other.
//!
//! Each check preloads the tracer under a path of its own, `N.heapcheck.so`, and listens on a
//! socket beside it. That path is all that a process needs to hand its ledger over.

use core::ffi::CStr;

/// How the path of any heapcheck tracer ends.
pub const TRACER_SUFFIX: &str = ".heapcheck.so";

/// A tracer whose path ends like this writes events from the start of every process.
pub const EVENTS_SUFFIX: &str = ".events.heapcheck.so";

/// Appended to the tracer's path, it gives the socket that receives ledgers.
pub const SOCKET_SUFFIX: &str = "ck";

/// The longest path of a tracer: the socket's must fit `sockaddr_un`.
pub const LONGEST_TRACER_PATH: usize = 107 - SOCKET_SUFFIX.len();

/// The variable that makes the first process call `main` repeatedly. The tracer removes it.
pub const REPEAT_VARIABLE: &CStr = c"HEAPCHECK_REPEAT";

/// Repeat on the main thread, so that thread-locals last, and fill the first iterations' new
/// blocks with a pattern, so that a zero written to spare capacity is a change.
pub const REPEAT_ON_ONE_THREAD: &CStr = c"one-thread";

/// Repeat as libtest would run the test: on a new thread, with memory as the allocator gives it.
pub const REPEAT_ON_NEW_THREADS: &CStr = c"new-threads";

/// Repeat a `main` that is not libtest's. New blocks are filled, and no thread is refused.
pub const REPEAT_OWN_HARNESS: &CStr = c"own-harness";

/// The same, and a call of `exit` on the main thread ends only the iteration.
pub const REPEAT_PAST_EXIT: &CStr = c"past-exit";

/// The version of the `heapcheck` library's interface that this tracer serves.
pub const LIBRARY_VERSION: u32 = 1;
