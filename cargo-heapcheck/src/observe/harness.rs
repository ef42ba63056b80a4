//! Recognises the sites that belong to libtest and to the runtime's own bookkeeping, not the test.
//!
//! Where names are missing, a site counts as the test's: leaving out too much could hide a leak.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::origin::{is_runtime_module, module_name};
use super::sites::Call;
use super::symbols::Symbols;
use crate::model::harness::{Attribution, Harness};
use crate::model::std_internals::{
    self, LANG_START, LIBTEST_DRIVERS, SHORT_BACKTRACE, TEST_BOUNDARIES,
};

/// Tells from the symbol table alone whose code a site belongs to.
pub fn attribute(harness: Harness, calls: &[Call], symbols: &Symbols) -> Attribution {
    let names: Vec<Option<Arc<str>>> = calls.iter().map(|call| symbols.function(call)).collect();
    // Without type arguments, which can mention the user's functions.
    let paths = || names.iter().flatten().map(|name| name.split('<').next().unwrap_or(name));
    let is_in_loader = |call: &Call| {
        call.module.as_ref().is_some_and(|module| module_name(&module.path).starts_with("ld-linux"))
    };
    let boundaries = paths().filter(|path| path.contains(SHORT_BACKTRACE)).count();
    let is_test_start = |path: &str| match harness {
        Harness::Other => path.starts_with(LANG_START),
        _ => TEST_BOUNDARIES.iter().any(|boundary| path.starts_with(boundary)),
    };
    let is_in_test = paths().any(is_test_start);
    let is_named = names.iter().zip(calls).all(|(name, call)| name.is_some() || is_runtime(call));
    let is_libtest = |path: &str| LIBTEST_DRIVERS.iter().any(|start| path.starts_with(start));
    if is_named && !is_in_test && boundaries <= 1 && paths().any(is_libtest) {
        return Attribution::Harness;
    }

    let is_before_main = calls.last().is_some_and(is_in_loader);
    let is_cached_thread_stack = calls.first().is_some_and(is_in_loader)
        && paths().take(4).any(|path| path == "pthread_create");
    let is_record_of_threads = paths().any(std_internals::is_record_of_threads);
    let has = |is_wanted: fn(&str) -> bool| names.iter().flatten().any(|name| is_wanted(name));
    let is_setting_up_thread = is_named
        && (has(std_internals::runs_spawn_hooks)
            || boundaries == 0 && has(std_internals::is_thread_start));
    // What it takes depends on RUST_BACKTRACE.
    let is_printing_panic = paths().any(std_internals::prints_panic);
    if is_before_main
        || is_cached_thread_stack
        || is_record_of_threads
        || is_setting_up_thread
        || is_printing_panic
    {
        Attribution::Runtime
    } else if paths().any(|path| path == "insta::runtime::assert_snapshot") {
        Attribution::Insta
    } else if !is_in_test || has(std_internals::spawns_thread) {
        Attribution::Threads
    } else {
        Attribution::Test
    }
}

fn is_runtime(call: &Call) -> bool {
    call.module.as_ref().is_some_and(|module| is_runtime_module(&module_name(&module.path)))
}
