//! Recognises the sites that belong to libtest and to the runtime's own bookkeeping, not the test.
//!
//! Where names are missing, a site counts as the test's: leaving out too much could hide a leak.

#![forbid(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSymbol};

use super::elf;
use super::sites::Call;
use super::symbols::{Symbols, module_name};
use crate::stack::TEST_BOUNDARIES;

/// std calls `main` through one of these, and libtest calls each test through another.
const BOUNDARY: &str = "__rust_begin_short_backtrace";

/// Around every test there is one of these.
const LIBTEST: [&str; 3] =
    ["std::rt::lang_start_internal", "test::run_test", "test::console::run_tests"];

/// What calls the tests of a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    Libtest,
    /// libtest-mimic, with a frame that tells its tests' sites from its own.
    Mimic,
    /// Any other that takes libtest's arguments. Its sites count as the test's.
    Other,
}

impl Harness {
    /// For a target that has `harness = false`.
    pub fn own(binary: &Path) -> Self {
        let elf = elf::open(binary);
        let mut names =
            elf.iter().flat_map(|elf| elf.symbols()).filter_map(|symbol| symbol.name().ok());
        let is_boundary = |name: &str| {
            (name.contains("run_single") || name.contains("perform"))
                && TEST_BOUNDARIES[1..].contains(&&*elf::demangle(name))
        };
        if names.any(is_boundary) { Self::Mimic } else { Self::Other }
    }
}

/// Whose doing a site is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Harness,
    /// The loader's, std's or glibc's own records.
    Runtime,
    /// insta's, in comparing a value with its snapshot.
    Insta,
    Test,
    /// The test's, in starting another thread or on one.
    Threads,
}

impl Owner {
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Test | Self::Threads)
    }
}

pub fn owner(harness: Harness, calls: &[Call], symbols: &Symbols) -> Owner {
    let names: Vec<Option<Arc<str>>> = calls.iter().map(|call| symbols.function(call)).collect();
    // Without type arguments, which can mention the user's functions.
    let paths = || names.iter().flatten().map(|name| name.split('<').next().unwrap_or(name));
    let is_in_loader = |call: &Call| {
        call.module.as_ref().is_some_and(|module| module_name(&module.path).starts_with("ld-linux"))
    };
    let boundaries = paths().filter(|path| path.contains(BOUNDARY)).count();
    let is_test_start = |path: &str| match harness {
        Harness::Other => path.starts_with(LIBTEST[0]),
        _ => TEST_BOUNDARIES.iter().any(|boundary| path.starts_with(boundary)),
    };
    let is_in_test = paths().any(is_test_start);
    let is_named = names.iter().zip(calls).all(|(name, call)| name.is_some() || is_runtime(call));
    let is_libtest = |path: &str| LIBTEST.iter().any(|start| path.starts_with(start));
    if is_named && !is_in_test && boundaries <= 1 && paths().any(is_libtest) {
        return Owner::Harness;
    }

    let is_before_main = calls.last().is_some_and(is_in_loader);
    let is_cached_thread_stack = calls.first().is_some_and(is_in_loader)
        && paths().take(4).any(|path| path == "pthread_create");
    let is_record_of_threads = paths().any(is_record_of_threads);
    let has = |text: &str| names.iter().flatten().any(|name| name.contains(text));
    let runs_hooks = names.iter().flatten().any(|name| {
        name.ends_with("ChildSpawnHooks>::run") || name.ends_with("ChildSpawnHooks::run")
    });
    let is_setting_up_thread = is_named && (runs_hooks || boundaries == 0 && has("::thread_start"));
    // What it takes depends on RUST_BACKTRACE.
    let is_printing_panic = paths().any(|path| path.starts_with("std::panicking::default_hook"));
    if is_before_main
        || is_cached_thread_stack
        || is_record_of_threads
        || is_setting_up_thread
        || is_printing_panic
    {
        Owner::Runtime
    } else if paths().any(|path| path == "insta::runtime::assert_snapshot") {
        Owner::Insta
    } else if !is_in_test || has("::spawn_unchecked") {
        Owner::Threads
    } else {
        Owner::Test
    }
}

pub fn is_record_of_threads(function: &str) -> bool {
    function.starts_with("std::sys::") && function.contains("::stack_overflow::")
}

fn is_runtime(call: &Call) -> bool {
    call.module
        .as_ref()
        .is_some_and(|module| super::origin::is_runtime_module(&module_name(&module.path)))
}
