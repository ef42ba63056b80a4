//! Measuring through `Traced`, without the command.

use std::hint::black_box;
use std::sync::Barrier;

use heapcheck::{
    Traced, Usage, assert_allocations_at_most, assert_no_allocations, iterate, measure,
};

#[global_allocator]
static ALLOCATOR: Traced = Traced::new(std::alloc::System);

fn figures<T>(work: impl FnOnce() -> T) -> (u64, u64, u64, i64) {
    let Usage { allocations, bytes, peak, kept, .. } = measure(work).1.unwrap();
    (allocations, bytes, peak, kept)
}

#[inline(never)]
fn bytes(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

#[test]
fn reallocations_and_older_blocks_count() {
    let (mut growing, older) = (bytes(10), bytes(70));
    assert_eq!(figures(|| growing.reserve_exact(100)), (1, 100, 90, 90));
    assert_eq!(figures(|| drop(older)), (0, 0, 0, -70));
}

#[test]
fn nested_measurements_keep_their_own_peaks() {
    let outer = figures(|| {
        drop(bytes(1000));
        assert_eq!(figures(|| drop(bytes(10))), (1, 10, 10, 0));
    });
    assert_eq!(outer, (2, 1010, 1000, 0));
}

#[test]
fn other_threads_do_not_disturb() {
    let barrier = Barrier::new(2);
    let together = |size| figures(|| (barrier.wait(), bytes(size), barrier.wait()));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| together(300));
        assert_eq!((together(7).1, other.join().unwrap().1), (7, 300));
    });
}

fn failure(work: fn()) -> String {
    *std::panic::catch_unwind(work).unwrap_err().downcast().unwrap()
}

#[inline(never)]
fn offender() {
    black_box(bytes(5));
}

#[test]
fn a_failure_shows_the_first_allocation_too_many() {
    let message =
        failure(|| assert_allocations_at_most(1, || _ = (bytes(1), offender(), bytes(2))));
    assert!(message.starts_with("allocations: 3 (8 B), over the limit of 1"), "{message}");
    assert!(message.contains("offender at ") && message.contains("traced.rs:"), "{message}");
    assert_eq!(assert_no_allocations(|| 7), 7);
}

#[test]
fn an_allocation_under_stds_backtrace_lock_is_an_ordinary_failure() {
    assert!(
        failure(|| assert_no_allocations(|| drop(std::backtrace::Backtrace::force_capture())))
            .contains("over the limit")
    );
}

#[test]
fn without_the_command_a_step_runs_three_times() {
    let mut count = 0;
    iterate(|| count += 1);
    assert_eq!(count, 3);
}

#[test]
fn an_outer_assertion_gets_its_stack_from_within_an_inner_one() {
    let message = failure(|| assert_no_allocations(|| assert_allocations_at_most(9, offender)));
    assert!(message.contains("limit of 0") && message.contains("offender at "), "{message}");
}
