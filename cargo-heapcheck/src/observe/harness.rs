//! Recognises the sites that belong to libtest and to the runtime's own bookkeeping, not the test.
//!
//! Where names are missing, a site counts as the test's: leaving out too much could hide a leak.

#![forbid(unsafe_code)]

use std::sync::Arc;

use super::origin::{LOADER_PREFIX, is_runtime_module, module_name};
use super::sites::Call;
use super::symbols::Symbols;
use crate::model::harness::{Attribution, Harness};
use crate::model::stack::Frame;
use crate::model::std_internals::{
    self, LANG_START, LIBTEST_DRIVERS, SHORT_BACKTRACE, TEST_BOUNDARIES,
};

/// The function in which insta compares a value with its snapshot.
const INSTA_ASSERTION: &str = "insta::runtime::assert_snapshot";

/// Tells from the symbol table alone whose code a site belongs to.
pub fn attribute(harness: Harness, calls: &[Call], symbols: &Symbols) -> Attribution {
    let names = calls.iter().map(|call| symbols.function(call)).collect();
    let stack = NamedStack { calls, names };
    let is_in_test = stack.is_in_test(harness);
    if !is_in_test && stack.is_libtest() && !is_users_own_thread(&stack, symbols) {
        Attribution::Harness
    } else if stack.is_runtime_bookkeeping() {
        Attribution::Runtime
    } else if stack.paths().any(|path| path == INSTA_ASSERTION) {
        Attribution::Insta
    } else if calls.is_empty() {
        // Nothing is known of a resource that no hook has seen, such as standard input.
        Attribution::Test
    } else if !is_in_test || stack.names().any(std_internals::spawns_thread) {
        Attribution::Threads
    } else {
        Attribution::Test
    }
}

/// Whether a stack that looks like libtest's is that of a thread in a target named `test`, whose own
/// functions can have libtest's names. Only their source files tell them apart.
fn is_users_own_thread(stack: &NamedStack, symbols: &Symbols) -> bool {
    let mut modules = stack.calls.iter().filter_map(|call| call.module.as_ref());
    let is_from_libtest = |frame: &Frame| {
        frame.is_runtime() && frame.file.is_some() && frame.name().starts_with("test::")
    };
    !stack.is_in_main()
        && modules.any(|module| module_name(&module.path) == "test")
        && !symbols.stack(stack.calls).0.iter().any(is_from_libtest)
}

/// A site's calls, innermost first, and the function that each is in.
struct NamedStack<'a> {
    calls: &'a [Call],
    names: Vec<Option<Arc<str>>>,
}

impl NamedStack<'_> {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().flatten().map(|name| &**name)
    }

    /// Lists the names without their type arguments, which can mention the user's functions.
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.names().map(|name| name.split('<').next().unwrap_or(name))
    }

    fn has_path_with_prefix(&self, prefixes: &[&str]) -> bool {
        self.paths().any(|path| prefixes.iter().any(|prefix| path.starts_with(prefix)))
    }

    /// Whether every call outside the runtime's libraries has a name.
    fn is_fully_named(&self) -> bool {
        let mut calls = self.names.iter().zip(self.calls);
        calls.all(|(name, call)| name.is_some() || is_in_runtime(call))
    }

    /// Counts the frames through which std enters `main` or a thread, and libtest a test.
    fn entry_frames(&self) -> usize {
        self.paths().filter(|path| path.contains(SHORT_BACKTRACE)).count()
    }

    /// Link-time optimisation inlines std's function into the `main` that the C library calls.
    fn is_in_main(&self) -> bool {
        self.paths().any(|path| path.starts_with(LANG_START) || path == "main")
    }

    fn is_in_test(&self, harness: Harness) -> bool {
        match harness {
            Harness::Libtest | Harness::Mimic => self.has_path_with_prefix(&TEST_BOUNDARIES),
            Harness::Other | Harness::Doctest => self.is_in_main(),
        }
    }

    fn is_libtest(&self) -> bool {
        self.is_fully_named()
            && self.entry_frames() <= 1
            && (self.is_in_main() || self.has_path_with_prefix(&LIBTEST_DRIVERS))
    }

    fn is_runtime_bookkeeping(&self) -> bool {
        let is_before_main = self.calls.last().is_some_and(is_in_loader);
        let is_cached_thread_stack = self.calls.first().is_some_and(is_in_loader)
            && self.paths().take(4).any(|path| path == "pthread_create");
        is_before_main
            || is_cached_thread_stack
            || self.paths().any(std_internals::is_record_of_threads)
            || self.is_setting_up_thread()
            || self.is_copying_variable()
            // What this allocates depends on RUST_BACKTRACE.
            || self.paths().any(std_internals::prints_panic)
    }

    /// Whether the C library is copying a variable of the environment. It keeps every value that was
    /// ever set, and the program cannot free that.
    fn is_copying_variable(&self) -> bool {
        let in_runtime = self.calls.iter().take_while(|call| is_in_runtime(call)).count();
        let mut callers = self.names.iter().take(in_runtime + 1).flatten();
        in_runtime > 0 && callers.any(|name| std_internals::sets_variable(name))
    }

    /// Whether a new thread is in std's own code, and has yet to enter the program's.
    fn is_setting_up_thread(&self) -> bool {
        let is_before_entry =
            self.entry_frames() == 0 && self.names().any(std_internals::is_thread_start);
        (is_before_entry || self.names().any(std_internals::runs_spawn_hooks))
            && self.is_fully_named()
    }
}

fn is_in_runtime(call: &Call) -> bool {
    call.module.as_ref().is_some_and(|module| is_runtime_module(&module_name(&module.path)))
}

fn is_in_loader(call: &Call) -> bool {
    call.module.as_ref().is_some_and(|module| module_name(&module.path).starts_with(LOADER_PREFIX))
}
