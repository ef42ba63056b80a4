//! Leaks that look clean, and clean tests that look like leaks.

use crate::command::{growth, in_crates, text};
use crate::project::Project;

#[test]
fn leaks_fail_however_they_hide() {
    // A pool is drained only as far as the machine's speed allows, unless `min-iterations` says more.
    let outcome = in_crates("test -p deceptive leaks:: --time 10min --min-iterations 64").exits(1);
    let expected = [
        "leaks::after_draining_a_pool fail",
        "leaks::among_batches_of_random_size fail",
        "leaks::into_reserved_capacity fail",
        "leaks::until_it_is_killed fail",
    ];
    assert_eq!(outcome.verdicts(), expected);
    assert_eq!(growth(outcome.check("leaks::into_reserved_capacity")), 8.0);
    assert_eq!(growth(outcome.check("leaks::after_draining_a_pool")), 64.0);
}

#[test]
fn min_iterations_finds_a_rare_leak() {
    in_crates("test -p deceptive rarely_leaks").exits(0);
    let outcome =
        in_crates("test -p deceptive rarely_leaks --time 10min --min-iterations 1000").exits(1);
    assert!((4.0..4.2).contains(&growth(outcome.check("rarely_leaks"))), "{}", outcome.stderr);
}

#[test]
fn a_repeat_that_skips_the_body_is_no_pass() {
    let outcome = in_crates("test -p deceptive unmeasured:: --deny cannot-repeat").exits(1);
    let reason = |name| text(&outcome.check(name)["reason"]);
    assert!(reason("unmeasured::panics_before_its_body").contains("panicked in another place"));
    assert!(reason("unmeasured::returns_before_its_body").contains("skipped nearly all"));
}

#[test]
fn what_only_looks_like_a_leak_passes() {
    let outcome = in_crates("test -p deceptive clean:: --time 10min").exits(0);
    assert_eq!(outcome.report["summary"]["passed"], 5, "{}", outcome.stderr);
}

#[test]
fn a_cache_does_not_fail_for_want_of_time() {
    let (_, outcome) = in_crates("test -p deceptive slow_cache --time 2s").ends();
    assert_eq!(outcome.checks()[0]["verdict"], "inconclusive", "{}", outcome.stderr);
    in_crates("test -p deceptive slow_cache --time 10min").exits(0);
}

#[test]
fn a_leak_in_a_crate_named_test_is_not_taken_for_the_harness() {
    let source = "#[test] fn forgets() { std::mem::forget(std::hint::black_box(vec![1u8; 40])); }";
    let outcome = Project::library("").with("tests/test.rs", source).heapcheck("test").exits(1);
    assert_eq!(growth(outcome.check("forgets")), 40.0);
}

#[test]
fn an_allocator_with_free_lists_is_measured_or_else_refused() {
    let source = "use std::alloc::{GlobalAlloc, Layout, System};
        struct Pooled(std::sync::Mutex<[usize; 64]>);
        #[global_allocator]
        static POOLED: Pooled = Pooled(std::sync::Mutex::new([0; 64]));
        fn class(layout: Layout) -> usize { layout.size().max(layout.align()).max(8).next_power_of_two() }
        fn whole(layout: Layout) -> Layout { Layout::from_size_align(class(layout), class(layout).min(4096)).unwrap() }
        unsafe impl GlobalAlloc for Pooled {
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                let head = &mut self.0.lock().unwrap()[class(layout).ilog2() as usize];
                let block = *head as *mut usize;
                if block.is_null() { return unsafe { System.alloc(whole(layout)) } }
                *head = unsafe { *block };
                block.cast()
            }
            unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
                if class(layout) > 128 { return unsafe { System.dealloc(block, whole(layout)) } }
                let head = &mut self.0.lock().unwrap()[class(layout).ilog2() as usize];
                unsafe { *block.cast() = *head };
                *head = block as usize;
            }
        }
        #[test] fn forgets() { std::mem::forget(std::hint::black_box(vec![1u8; 32])); }
        #[test] fn works_harder_in_its_repeats() {
            static RUNS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
            (0..1000 * RUNS.fetch_add(1, std::sync::atomic::Ordering::Relaxed).min(1)).for_each(|_| drop(vec![1u8; 999]));
            forgets();
        }";
    let project = Project::library(source);
    let outcome = project.heapcheck("test").exits(1);
    assert_eq!(outcome.verdicts(), ["forgets fail", "works_harder_in_its_repeats fail"]);
    let (_, outcome) = project.heapcheck("test --release").env("TERM", "xterm").ends();
    assert_eq!(outcome.verdicts(), ["forgets error", "works_harder_in_its_repeats error"]);
    outcome.says("reuses freed blocks");
}

#[test]
fn a_test_without_threads_gets_no_slack_in_its_baseline() {
    let source = "#[test] fn builds() { for _ in 0..1 { std::hint::black_box(vec![1u8; 100]); } }";
    let project = Project::library(source)
        .with("heapcheck.toml", "defaults = { baseline = true, tolerance = '0%' }");
    project.heapcheck("accept").exits(0);
    project.edit("src/lib.rs", "0..1 ", "0..2 ");
    project.heapcheck("test").env("CI", "true").exits(1).says("200 B");
}

#[test]
fn an_interrupted_suite_shows_what_it_had_found() {
    let source = "#[test] fn a_leaks() { std::mem::forget(std::hint::black_box(vec![1u8; 40])); }
        #[test] fn b_interrupts() {
            let script = format!(\"kill -INT {}; sleep 600\", std::env::var(\"COMMAND\").unwrap());
            std::process::Command::new(\"sh\").args([\"-c\", &script]).status().unwrap();
        }";
    let (_, outcome) = Project::library(source)
        .heapcheck("test")
        .config("defaults.serial = true")
        .through_shell("COMMAND=$$ exec \"$@\"")
        .ends();
    outcome.says("keeps 40 B").says("1 of 2 checks did not finish");
}
