//! Everything that heapcheck knows of the private names and messages of std and libtest.
//!
//! None of it is a stable interface, so this is the file to go through for a new Rust release.
//! The one exception is the table of containers that types are inferred from, in `judge/infer`.

/// libtest, heapcheck's scenario harness and libtest-mimic each call a test through one of these.
pub const TEST_BOUNDARIES: [&str; 3] = [
    "test::__rust_begin_short_backtrace",
    "heapcheck::scenario::perform",
    "libtest_mimic::run_single",
];

/// std calls `main` through a function of this name, and libtest calls each test through another.
pub const SHORT_BACKTRACE: &str = "__rust_begin_short_backtrace";

/// The function of std that is around `main`.
pub const LANG_START: &str = "std::rt::lang_start_internal";

/// One of these functions is around every test of libtest.
pub const LIBTEST_DRIVERS: [&str; 3] = [LANG_START, "test::run_test", "test::console::run_tests"];

/// A test binary that was built with `-Zpanic-abort-tests` has a symbol that contains this.
pub const PANIC_ABORT_MAIN: &str = "test_main_static_abort";

/// A Rust program with a symbol table has a symbol that contains this.
pub const RUST_MAIN_SYMBOL: &str = "lang_start";

/// A program that uses std's default allocator has a symbol that contains this.
pub const DEFAULT_ALLOCATOR_SYMBOL: &str = "__rdl_dealloc";

/// The folders that hold the source of std, and of C++'s library, according to debug info.
pub const RUNTIME_FOLDERS: [&str; 4] =
    ["/rustc/", "/rust/deps/", "/rustlib/src/rust/", "/include/c++/"];

/// How the names of the runtime's functions begin, for code without debug info.
pub const RUNTIME_PREFIXES: [&str; 8] =
    ["std::", "core::", "alloc::", "test::", "hashbrown::", "__rust", "__gnu_cxx::", "getopts::"];

/// Whether a function keeps std's records of threads, which its stack overflow handler reads.
pub fn is_record_of_threads(function: &str) -> bool {
    function.starts_with("std::sys::") && function.contains("::stack_overflow::")
}

/// Whether a function allocates from the system directly, whatever the global allocator is.
pub fn bypasses_global_allocator(function: &str) -> bool {
    function.contains("std::thread::thread::Thread")
        || function.starts_with("std::sys::thread_local::")
}

/// Whether a function is one of those through which Rust code enters the global allocator.
pub fn is_allocator_shim(function: &str) -> bool {
    let name = function.rsplit("::").next().unwrap_or(function);
    name.starts_with("__rust_alloc") || name == "__rust_realloc"
}

/// Whether a function runs the hooks that std calls on a new thread.
pub fn runs_spawn_hooks(function: &str) -> bool {
    function.ends_with("ChildSpawnHooks>::run") || function.ends_with("ChildSpawnHooks::run")
}

/// Whether a function is the outermost one of std on a new thread.
pub fn is_thread_start(function: &str) -> bool {
    function.contains("::thread_start")
}

/// Whether a function starts a thread.
pub fn spawns_thread(function: &str) -> bool {
    function.contains("::spawn_unchecked")
}

/// Whether a function prints a panic's message and backtrace.
pub fn prints_panic(function: &str) -> bool {
    function.starts_with("std::panicking::default_hook")
}

/// Whether libtest's output says that exactly one test ran, and passed.
pub fn says_test_passed(output: &str) -> bool {
    output.contains("test result: ok. 1 passed;")
}

/// Whether libtest's output says that a test failed.
pub fn says_test_failed(output: &str) -> bool {
    output.contains("test result: FAILED")
}

/// Whether the output says that std itself refused to run `main` again.
pub fn says_main_was_refused(output: &str) -> bool {
    let has_started = output.contains("running 1 test");
    (output.contains("fatal runtime error") && !has_started)
        || output.contains("called re-entrantly")
}

/// What a process can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scarce {
    Descriptors,
    Memory,
    Threads,
}

/// Returns what the output says that the process has run out of.
pub fn says_exhausted(output: &str) -> Option<Scarce> {
    let signs = [
        ("Too many open files", Scarce::Descriptors),
        ("memory allocation of", Scarce::Memory),
        ("Cannot allocate memory", Scarce::Memory),
        ("failed to spawn thread", Scarce::Threads),
    ];
    signs.into_iter().find(|(sign, _)| output.contains(sign)).map(|(_, scarce)| scarce)
}
