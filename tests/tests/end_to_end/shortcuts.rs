//! The verdicts that need few iterations, and the leaks that look like them at first.

use crate::command::text;
use crate::project::Project;

const SLOW: &str = r#"
unsafe extern "C" {
    fn syscall(number: i64, ...) -> i64;
}
fn work() {
    std::thread::sleep(std::time::Duration::from_millis(260));
}
#[test]
fn keeps_nothing() {
    work();
    std::hint::black_box(vec![1u8; 100]);
}
#[test]
fn keeps_a_block() {
    work();
    std::mem::forget(std::hint::black_box(vec![1u8; 100]));
}
#[test]
fn keeps_a_descriptor_unseen() {
    const DUP: i64 = if cfg!(target_arch = "x86_64") { 32 } else { 23 };
    work();
    assert!(unsafe { syscall(DUP, 0) } > 2);
}
"#;

#[test]
fn a_slow_test_runs_once_only_if_it_keeps_nothing() {
    let outcome = Project::library(SLOW).heapcheck("test --max-iterations 5").exits(1);
    assert_eq!(
        outcome.verdicts(),
        ["keeps_a_block fail", "keeps_a_descriptor_unseen still-growing", "keeps_nothing pass"]
    );
    assert_eq!(outcome.check("keeps_nothing")["iterations"], 1);
}

const CHURN: &str = r#"
use std::collections::VecDeque;
use std::sync::Mutex;
static QUEUE: Mutex<VecDeque<Box<u64>>> = Mutex::new(VecDeque::new());
static ROUND: Mutex<usize> = Mutex::new(0);

/// Replaces the queue's blocks by a varying number, in the same places, and returns the round.
fn churn() -> usize {
    std::thread::sleep(std::time::Duration::from_millis(90));
    let (mut queue, mut round) = (QUEUE.lock().unwrap(), ROUND.lock().unwrap());
    *round += 1;
    queue.clear();
    queue.reserve(1000);
    queue.extend((0..[500, 900, 700, 400, 800][*round % 5]).map(Box::new));
    *round
}
#[test]
fn only_churns() {
    churn();
}
#[test]
fn keeps_one_of_each_batch() {
    static KEPT: Mutex<[Option<Box<u64>>; 20]> = Mutex::new([const { None }; 20]);
    let round = churn();
    KEPT.lock().unwrap()[round] = QUEUE.lock().unwrap().pop_back();
}
#[test]
fn copies_a_text_that_grows() {
    static TEXT: Mutex<Option<Box<str>>> = Mutex::new(None);
    *TEXT.lock().unwrap() = Some("x".repeat(churn()).into());
}
"#;

#[test]
fn churn_passes_by_the_ages_of_its_blocks_and_hides_no_growth() {
    let outcome = Project::library(CHURN).heapcheck("test --max-iterations 7").exits(0);
    assert_eq!(
        outcome.verdicts(),
        [
            "copies_a_text_that_grows still-growing",
            "keeps_one_of_each_batch still-growing",
            "only_churns pass"
        ]
    );
}

#[test]
fn the_ring_of_a_bounded_channel_does_not_fill_as_a_vector_does() {
    let source = "use std::sync::{LazyLock, Mutex, mpsc};
    fn work() { std::thread::sleep(std::time::Duration::from_millis(90)) }
    #[test] fn ring() {
        static BOTH: LazyLock<(mpsc::SyncSender<u64>, Mutex<mpsc::Receiver<u64>>)> = LazyLock::new(|| {
            let (sender, receiver) = mpsc::sync_channel(1000);
            (sender, Mutex::new(receiver))
        });
        work();
        BOTH.0.send(7).unwrap();
        BOTH.1.lock().unwrap().recv().unwrap();
    }
    #[test] fn vector() {
        static ALL: LazyLock<Mutex<Vec<u8>>> = LazyLock::new(|| Mutex::new(Vec::with_capacity(1000)));
        work();
        ALL.lock().unwrap().push(7);
    }";
    let outcome = Project::library(source).heapcheck("test --max-iterations 8").exits(0);
    assert_eq!(outcome.verdicts(), ["ring pass", "vector still-growing"]);
}

#[test]
fn threads_that_outlive_a_test_get_a_pause_and_a_note() {
    let source = "#[test]\nfn lingers() {
        std::thread::spawn(|| std::thread::sleep(std::time::Duration::from_secs(3)));
    }";
    let outcome = Project::library(source).heapcheck("test").exits(0);
    let check = outcome.check("lingers");
    assert_eq!(check["verdict"], "pass");
    assert!(text(&check["notes"][0]).contains("threads that outlive it"), "{check}");
    assert!(check["iterations"].as_u64().unwrap() <= 64, "{check}");
}

#[test]
fn a_thread_that_stays_is_not_hidden_by_those_that_end() {
    let source = "use std::{thread, time::Duration};
    #[test] fn one_of_six_stays() {
        thread::sleep(Duration::from_millis(90));
        for seconds in [1, 1, 1, 1, 1, 3600] {
            thread::spawn(move || thread::sleep(Duration::from_secs(seconds)));
        }
    }";
    let outcome = Project::library(source).heapcheck("test --max-iterations 12").exits(3);
    assert_eq!(outcome.check("one_of_six_stays")["verdict"], "inconclusive");
}
