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

/// One of these functions is around a test of libtest, also on a thread of its own.
pub const LIBTEST_DRIVERS: [&str; 2] = ["test::run_test", "test::console::run_tests"];

/// The minor version of the oldest Rust whose tests can be checked.
pub const OLDEST_RUST: u32 = 75;

/// The minor version of the oldest Rust whose `main` can run twice.
pub const OLDEST_REPEATABLE_MAIN: u32 = 88;

/// The function that the `main` of a test binary calls, as far as the releases before that one go.
pub const LIBTEST_MAIN: &str = "test::test_main_static";

/// Finds the minor version in text such as `cargo 1.75.0` or `rustc version 1.88.0-nightly`, where it
/// follows `before`.
pub fn minor_version(text: &str, before: &str) -> Option<u32> {
    text.split_once(&format!("{before} 1."))?.1.split('.').next()?.parse().ok()
}

/// A Rust program with a symbol table has a symbol that contains this.
pub const RUST_MAIN_SYMBOL: &str = "lang_start";

/// A program that uses std's default allocator has a symbol that contains this.
pub const DEFAULT_ALLOCATOR_SYMBOL: &str = "__rdl_dealloc";

/// The mangled name of each function that [`converts_result_of_main`] contains this.
pub const TERMINATION_SYMBOL: &str = "Termination";

/// How the file name of std begins, where it is linked dynamically.
pub const STD_LIBRARY_PREFIX: &str = "libstd-";

/// How the file name of libtest begins, where it is linked dynamically.
pub const LIBTEST_LIBRARY_PREFIX: &str = "libtest-";

/// A part of the paths of std's source. Even a stripped program has some, for its panics.
pub const STD_SOURCE_FOLDER: &str = "library/core/src/";

/// How the paths of std's source begin where they are relative.
pub const STD_RELATIVE_FOLDER: &str = "library/";

/// The crates that std is made of. Every Rust programmer knows their types by the last name.
pub const STANDARD_CRATES: [&str; 4] = ["std", "core", "alloc", "hashbrown"];

/// How the default type arguments of std's containers end. Nobody writes those.
pub const DEFAULT_TYPE_ARGUMENTS: [&str; 3] = ["::Global", "::RandomState", "::DefaultHashBuilder"];

/// The folders of std's and of C++'s library that are on the disk, wherever a toolchain is installed.
pub const INSTALLED_RUNTIME_FOLDERS: [&str; 2] = ["/rustlib/src/rust/", "/include/c++/"];

/// How the names of the runtime's functions begin, for code without debug info.
pub const RUNTIME_PREFIXES: [&str; 8] =
    ["std::", "core::", "alloc::", "test::", "hashbrown::", "__rust", "__gnu_cxx::", "getopts::"];

/// Whether debug info's path of a file or folder is in the source of std, or of C++'s library.
pub fn is_runtime_source(path: &str) -> bool {
    let is_within = |folder: &&str| path.contains(folder);
    below_rust_source(path).is_some()
        || ["/rustc/", "/rust/deps/"].iter().chain(&INSTALLED_RUNTIME_FOLDERS).any(is_within)
}

/// Returns the part of a path that is below the folder in which std was built, if it is in there.
///
/// rustup's builds call that folder `/rustc/HASH`. Each distribution has a place of its own, mostly
/// with a name such as `rustc-1.85.0-src`. Whatever it is, std's crates are in its `library`.
pub fn below_rust_source(path: &str) -> Option<&str> {
    let is_of_crate = |rest: &str| {
        rest.split_once("/src/").is_some_and(|(name, _)| {
            STANDARD_CRATES.contains(&name) || ["test", "panic_unwind"].contains(&name)
        })
    };
    if let Some((above, rest)) = path.rsplit_once("/library/")
        && is_of_crate(rest)
    {
        return Some(&path[above.len() + 1..]);
    }
    let (_, rest) = path.rsplit_once("/rustc-1.").or_else(|| path.split_once("/rustc/"))?;
    let (release, below) = rest.split_once('/').unwrap_or((rest, ""));
    release.starts_with(|first: char| first.is_ascii_hexdigit()).then_some(below)
}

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

/// Whether a function begins to unwind, for which it allocates.
pub fn starts_panic(function: &str) -> bool {
    function.contains("rust_start_panic") || function.starts_with("panic_unwind::")
}

/// Whether a function prints a panic's message and backtrace.
pub fn prints_panic(function: &str) -> bool {
    function.starts_with("std::panicking::default_hook")
}

/// Whether a function turns the result of `main` into an exit status. It is so trivial that only a
/// build without optimisation keeps it.
pub fn converts_result_of_main(function: &str) -> bool {
    function == "<() as std::process::Termination>::report"
        || function == "<std::process::ExitCode as std::process::Termination>::report"
}

/// Whether a symbol is one of the [`TEST_BOUNDARIES`] other than libtest's. Few are demangled.
pub fn is_custom_test_boundary(symbol: &str, demangle: impl Fn(&str) -> String) -> bool {
    let [_libtest, custom @ ..] = TEST_BOUNDARIES;
    (symbol.contains("run_single") || symbol.contains("perform"))
        && custom.contains(&&*demangle(symbol))
}

/// Whether a symbol is a crate's `main`, or the closure through which std calls it. Both are
/// compiled with the crate that a program is linked from. Few symbols are demangled.
pub fn is_program_entry(symbol: &str, demangle: impl Fn(&str) -> String) -> bool {
    if !symbol.contains("4main") && !symbol.contains("10lang_start") {
        return false;
    }
    let function = demangle(symbol);
    function.starts_with("std::rt::lang_start::")
        || function.split_once("::").is_some_and(|(_, rest)| rest == "main")
}

/// Whether a function is the closure that libtest wraps around a test, given the function that it
/// calls and the one that calls it. That closure has the place of the `#[test]` function.
pub fn is_test_wrapper(function: &str, callee: &str, caller: &str) -> bool {
    let Some(suffix) = function.strip_prefix(callee) else { return false };
    let is_closure = suffix == "::{{closure}}"
        || (suffix.starts_with("::{closure#") && suffix.matches("::").count() == 1);
    is_closure && caller.ends_with("::call_once")
}

/// Cuts from a variable's `plain` name what `thread_local!` or `lazy_static!` has added for its
/// storage. `full` is the same name with its closures.
pub fn without_storage_suffix<'a>(plain: &'a str, full: &str) -> &'a str {
    const SUFFIXES: [&str; 5] = [
        "::__RUST_STD_INTERNAL_VAL",
        "::__getit::__KEY",
        "::__getit::VAL",
        "::deref::__stability::LAZY",
        "::deref::LAZY",
    ];
    if let Some(name) = SUFFIXES.iter().find_map(|suffix| plain.strip_suffix(suffix)) {
        return name;
    }
    // Older releases call it `VAL`. Unlike a user's static of that name, it is within a closure.
    match plain.strip_suffix("::VAL") {
        Some(name) if full.contains("}::VAL") => name,
        _ => plain,
    }
}

/// Whether libtest's output says that exactly one test ran, and passed.
///
/// libtest writes its summary in three pieces, between which another thread can print. This and the
/// next function look for the last piece alone.
pub fn says_test_passed(output: &str) -> bool {
    output.contains(". 1 passed; 0 failed; 0 ignored;")
}

/// Whether libtest's output says that a test failed.
pub fn says_test_failed(output: &str) -> bool {
    output.contains(". 0 passed; 1 failed; 0 ignored;")
}

/// Returns the place of the last panic of a `#[should_panic]` test, from libtest's output.
pub fn expected_panic<'a>(output: &'a str, test: &str) -> Option<&'a str> {
    let (_, after_start) = output.split_once(" - should panic ...")?;
    let threads = ["thread 'main' ".to_owned(), format!("thread '{test}' ")];
    let own = after_start.lines().filter(|line| threads.iter().any(|thread| line.contains(thread)));
    own.filter_map(|line| Some(line.split_once("panicked at ")?.1)).next_back()
}

/// Whether a function runs the initialiser of something that is set up once, in std or in one of
/// the crates for that.
pub fn initialises_once(function: &str) -> bool {
    let marks =
        ["::once::", "::once_lock::", "::lazy_lock::", "::lazy::", "once_cell::", "lazy_static::"];
    marks.iter().any(|mark| function.contains(mark))
}

/// Whether a function fills a container from start to end within one call.
pub fn fills_at_once(function: &str) -> bool {
    ["from_iter", "extend_desugared", "read_to_end"].iter().any(|name| function.contains(name))
}

/// Whether a function of std allocates by the length of a path, or by the environment.
pub fn depends_on_machine(function: &str) -> bool {
    [
        "std::env::",
        "std::path::",
        "std::fs::canonicalize",
        "::env::CommandEnv",
        "std::process::Command::new",
    ]
    .iter()
    .any(|part| function.contains(part))
}

/// Whether a function of std may allocate only because its thread has to wait.
pub fn may_wait(function: &str) -> bool {
    function.contains("std::sync::") || function.contains("std::thread::")
}

/// Whether a function is the one behind `format!`.
pub fn formats_string(function: &str) -> bool {
    function.starts_with("alloc::fmt::format")
}

/// Whether a function sets a variable of the environment, through the C library or as part of it.
pub fn sets_variable(function: &str) -> bool {
    ["setenv", "__add_to_environ", "std::env::set_var", "std::env::_set_var"].contains(&function)
        || (function.starts_with("std::sys::") && function.contains("::setenv"))
}

/// Returns the output of one test without the lines that libtest puts around a test that passes.
pub fn printed_by_test(output: &str) -> &str {
    let start =
        output.strip_prefix("\nrunning 1 test\ntest ").and_then(|rest| rest.split_once(" ... "));
    let output = start.map_or(output, |(_, rest)| rest);
    output.rsplit_once("ok\n\ntest result: ok.").map_or(output, |(printed, _)| printed)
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
