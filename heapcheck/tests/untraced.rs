//! With nothing to measure, no figure is zero and no assertion holds.

#[test]
fn measure_says_so_and_still_runs_the_closure() {
    let (result, usage) = heapcheck::measure(|| 7);
    assert!(result == 7 && usage.unwrap_err().to_string().contains("#[global_allocator]"));
}

#[test]
#[should_panic = "nothing is measuring"]
fn an_assertion_fails() {
    heapcheck::assert_no_allocations(|| ());
}
