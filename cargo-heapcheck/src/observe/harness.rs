//! Recognises the sites that belong to libtest and to the runtime's own bookkeeping, not the test.
//!
//! Where names are missing, a site counts as the test's: leaving out too much could hide a leak.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::sites::Call;
use super::symbols::{Symbols, module_name};

/// std calls `main` through one of these, and libtest calls each test through another.
const BOUNDARY: &str = "__rust_begin_short_backtrace";

pub fn is_harness(calls: &[Call], symbols: &Symbols) -> bool {
    let names: Vec<Option<Arc<str>>> = calls.iter().map(|call| symbols.function(call)).collect();
    // Without type arguments, which can mention the user's functions.
    let paths = || names.iter().flatten().map(|name| name.split('<').next().unwrap_or(name));
    let is_in_loader = |call: &Call| {
        call.module.as_ref().is_some_and(|module| module_name(&module.path).starts_with("ld-linux"))
    };

    let is_cached_thread_stack = calls.first().is_some_and(is_in_loader)
        && paths().take(4).any(|path| path == "pthread_create");
    let is_record_of_threads =
        paths().any(|path| path.starts_with("std::sys::") && path.contains("::stack_overflow::"));
    let is_outside_test = paths().any(|path| path.starts_with("std::rt::lang_start_internal"))
        && names.iter().zip(calls).all(|(name, call)| name.is_some() || is_runtime(call))
        && paths().filter(|path| path.contains(BOUNDARY)).count() <= 1
        && !paths().any(|path| path.starts_with("test::") && path.contains(BOUNDARY));
    is_cached_thread_stack || is_record_of_threads || is_outside_test
}

fn is_runtime(call: &Call) -> bool {
    call.module
        .as_ref()
        .is_some_and(|module| super::origin::is_runtime_module(&module_name(&module.path)))
}
