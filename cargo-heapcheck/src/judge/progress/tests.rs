use super::*;
use crate::judge::check::tests::given::Given;

fn deadline(
    given: &Given,
    iterations: Iteration,
    seconds: u64,
    worth_running_to: Option<Iteration>,
) -> Deadline {
    let time = Duration::from_secs(seconds);
    Spent { iterations, time, gained: 0, worth_running_to }.deadline(&given.policy())
}

fn out_of_time(seconds: u64) -> Deadline {
    Deadline::OutOfTime(Duration::from_secs(seconds))
}

#[test]
fn the_default_time_stretches_for_growth_that_can_be_proved_within_five_minutes() {
    let given = Given::default();
    assert_eq!(deadline(&given, 150, 29, None), Deadline::Ahead);
    assert_eq!(deadline(&given, 150, 30, None), out_of_time(30));
    assert_eq!(deadline(&given, 150, 30, Some(1280)), Deadline::Ahead);
    assert_eq!(deadline(&given, 100, 30, Some(1280)), out_of_time(30));
    assert_eq!(deadline(&given, 4000, 300, Some(1280)), out_of_time(300));
}

#[test]
fn a_time_that_the_user_has_set_does_not_stretch() {
    let mut given = Given::default();
    given.settings.time_can_stretch = false;
    assert_eq!(deadline(&given, 150, 31, Some(1280)), out_of_time(30));
}

#[test]
fn a_check_may_gain_a_gigabyte_or_half_of_the_memory() {
    let given = Given::default();
    let spent =
        Spent { iterations: 60, time: Duration::ZERO, gained: 240 << 20, worth_running_to: None };
    assert_eq!(spent.deadline(&given.policy()), Deadline::Ahead);
    assert_eq!(
        spent.deadline(&Policy { memory: 400 << 20, ..given.policy() }),
        Deadline::Exhausted
    );
}

#[test]
fn a_repeat_has_skipped_the_body_unless_the_first_iteration_was_a_warm_up() {
    let is_skipped = |kept, dropped, repeated| {
        let [kept, dropped, repeated] =
            [kept, dropped, repeated].map(|bytes| Amount { bytes, blocks: i64::from(bytes > 0) });
        Work { kept, dropped, repeated }.is_skipped()
    };
    assert!(is_skipped(0, 1 << 20, 100));
    assert!(!is_skipped(100, 1 << 20, 100), "it has cached a result");
    assert!(!is_skipped(0, 1 << 20, 1 << 16), "the repeat does a fair part");
    assert!(!is_skipped(0, 1000, 0), "there was little to skip");
}
